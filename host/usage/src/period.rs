//! Calendar periods in UTC, for budgets, quotas and reports.

use a2a_host_config::Period;
use a2a_host_domain::Timestamp;
use a2a_host_domain::contract::Range;
use a2a_host_store::usage_store::{DAY_MS, HOUR_MS};
use jiff::tz::Offset;

/// Returns the start and end of the period that contains `now`.
pub(crate) fn get_period_bounds(period: Period, now: Timestamp) -> (Timestamp, Timestamp) {
    let day = now.0.div_euclid(DAY_MS);
    let days = |first: i64, count: i64| (Timestamp(first * DAY_MS), Timestamp((first + count) * DAY_MS));
    match period {
        Period::Hour => (truncate_to_hour(now), Timestamp(truncate_to_hour(now).0 + HOUR_MS)),
        Period::Day => days(day, 1),
        Period::Week => days(day - i64::from(to_date(now).weekday().to_monday_zero_offset()), 7),
        Period::Month => days(day + 1 - i64::from(to_date(now).day()), to_date(now).days_in_month().into()),
    }
}

pub(crate) fn get_range_start(range: Range, now: Timestamp) -> Timestamp {
    let days_ago = |days: i64| truncate_to_hour(Timestamp(now.0 - days * DAY_MS));
    match range {
        Range::Day => days_ago(1),
        Range::Week => days_ago(7),
        Range::Month => days_ago(30),
        Range::Quarter => days_ago(90),
        Range::ThisYear => {
            get_period_bounds(Period::Day, days_ago(i64::from(to_date(now).day_of_year()) - 1)).0
        }
    }
}

pub(crate) fn truncate_to_hour(time: Timestamp) -> Timestamp {
    Timestamp(time.0 - time.0.rem_euclid(HOUR_MS))
}

fn to_date(time: Timestamp) -> jiff::civil::Date {
    Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(time.0).unwrap_or_default()).date()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let parse_hour = |text: &str| format!("2028-{text}:00:00Z").parse::<Timestamp>().unwrap();
        let now = Timestamp(parse_hour("02-29T13").0 + 5);
        assert_eq!(get_period_bounds(Period::Hour, now), (parse_hour("02-29T13"), parse_hour("02-29T14")));
        assert_eq!(get_period_bounds(Period::Day, now), (parse_hour("02-29T00"), parse_hour("03-01T00")));
        assert_eq!(get_period_bounds(Period::Week, now), (parse_hour("02-28T00"), parse_hour("03-06T00")));
        assert_eq!(get_period_bounds(Period::Month, now), (parse_hour("02-01T00"), parse_hour("03-01T00")));
        assert_eq!(get_range_start(Range::Week, now), parse_hour("02-22T13"));
        assert_eq!(get_range_start(Range::ThisYear, now), parse_hour("01-01T00"));
    }
}
