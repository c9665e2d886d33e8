//! Runs random plugin scripts against random caller actions, on a paused clock and a slow, sometimes failing store.

#![cfg(test)]

mod fixture;
mod processes;

use std::time::Duration;

use a2a_host_domain::{
    Error, Event, Part, RESPONSE_ARTIFACT, SendResult, StreamUpdate, Task, TaskProjection, TaskState,
};
use fixture::{Fixture, Step, create_caller, create_request};
use processes::WorkspaceMode;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{sleep, timeout};

#[derive(Clone, Debug)]
enum Action {
    Send { context: u8, steps: Vec<Step> },
    Answer(usize),
    Cancel(usize),
    Wait(u64),
    StoreDown(bool),
    Reload,
}

fn generate_action() -> impl Strategy<Value = Action> {
    let step = prop_oneof![
        4 => "[a-z]{1,3}".prop_map(Step::Text),
        2 => (1..300u64).prop_map(Step::Sleep),
        1 => Just(Step::Sleep(60_000)),
        2 => (1..3usize).prop_map(Step::RequestInput),
        1 => (1..50u64).prop_map(Step::RequestAndWithdrawInput),
        1 => Just(Step::Progress),
        1 => Just(Step::Fail),
    ];
    prop_oneof![
        5 => (0..3u8, prop::collection::vec(step, 0..5)).prop_map(|(context, steps)| Action::Send { context, steps }),
        5 => any::<usize>().prop_map(Action::Answer),
        2 => any::<usize>().prop_map(Action::Cancel),
        5 => prop_oneof![0..20u64, 0..3000u64].prop_map(Action::Wait),
        1 => prop::bool::weighted(0.3).prop_map(Action::StoreDown),
        1 => Just(Action::Reload),
    ]
}

async fn run_scenario(actions: Vec<Action>, mode: WorkspaceMode, max_processes: usize) {
    let fixture = Fixture::start(mode.clone(), max_processes).await;
    let (mut ids, mut readers) = (Vec::<String>::new(), Vec::new());
    for action in actions {
        match action {
            Action::Send { context, steps } => {
                let mut request = create_request(&serde_json::to_string(&steps).unwrap());
                (request.context_id, request.return_immediately) = (Some(context.to_string().into()), true);
                if let Ok(SendResult::Task(task)) =
                    fixture.engine.send_message(&create_caller(), request).await
                {
                    ids.push(task.header.id.to_string());
                    readers.push(tokio::spawn(read_all_events(fixture.clone(), task)));
                }
            }
            Action::Answer(index) if !ids.is_empty() => {
                let mut request = create_request("yes");
                request.task_id = Some(ids[index % ids.len()].as_str().into());
                let engine = fixture.engine.clone();
                tokio::spawn(async move { engine.send_message(&create_caller(), request).await });
            }
            Action::Cancel(index) if !ids.is_empty() => {
                match fixture.engine.cancel_task(&create_caller(), &ids[index % ids.len()]).await {
                    Ok(task) => {
                        assert_eq!(
                            fixture.load_stored(&task).await.to_task(TaskProjection::FULL).status.state,
                            TaskState::Canceled
                        );
                        assert!(!fixture.is_executing(&task), "a canceled task is still executing");
                    }
                    Err(error) => {
                        assert!(matches!(error, Error::TaskNotCancelable | Error::Unavailable(_)), "{error}")
                    }
                }
            }
            Action::Answer(_) | Action::Cancel(_) => {}
            Action::Wait(millis) => sleep(Duration::from_millis(millis)).await,
            Action::StoreDown(down) => fixture.set_store_down(down),
            Action::Reload => fixture.reload(),
        }
    }
    fixture.set_store_down(false);
    for reader in readers {
        let (task, received) = reader.await.unwrap();
        let log = fixture.load_stored(&task).await;
        assert_eq!(received, log.events[1..], "a reader that kept resuming missed or repeated an event");
        check_log(
            &log.events,
            &fixture.engine.get_task(&create_caller(), &task.header.id.to_string(), None).await.unwrap(),
        );
    }
    fixture.engine.shutdown().await;
    fixture.assert_clean();
    let counts = fixture.counts.lock();
    assert!(
        mode == WorkspaceMode::Absent || counts.max_live <= max_processes,
        "session.maxProcesses was exceeded"
    );
    assert!(
        !matches!(mode, WorkspaceMode::Shared(_)) || counts.max_executing <= 1,
        "two tasks executed in one shared directory"
    );
}

/// Reads a task from its second event to its end, resuming after each error.
async fn read_all_events(fixture: Fixture, task: Task) -> (Task, Vec<Event>) {
    let mut received = Vec::new();
    loop {
        let last = Some(received.len() as u64 + 1);
        let mut stream = fixture
            .engine
            .subscribe_to_task(&create_caller(), &task.header.id.to_string(), last)
            .await
            .unwrap();
        let mut batch = Vec::new();
        while let Ok(has_more) = stream.next_batch(&mut batch).await {
            if !has_more {
                return (task, received);
            }
            for update in batch.drain(..) {
                let StreamUpdate::Event { number, event, .. } = update else { continue };
                if event.as_status().is_some_and(|change| change.status.state.is_terminal_or_paused()) {
                    assert!(
                        fixture.load_stored(&task).await.events.len() as u64 >= number,
                        "a state was received before it was stored"
                    );
                }
                received.push(event);
            }
        }
        sleep(Duration::from_millis(100)).await;
    }
}

fn check_log(events: &[Event], task: &Task) {
    let states: Vec<_> =
        events.iter().filter_map(Event::as_status).map(|change| change.status.state).collect();
    assert!(states.windows(2).all(|pair| pair[0].can_transition_to(pair[1])), "{states:?}");
    assert!(task.status.state.is_terminal() && states.last() == Some(&task.status.state));
    let chunks: Vec<_> = events
        .iter()
        .filter_map(|event| if let Event::Text(chunk) = event { Some(chunk) } else { None })
        .collect();
    for (index, chunk) in chunks.iter().enumerate() {
        assert_eq!((chunk.append, chunk.last), (index > 0, index + 1 == chunks.len()));
    }
    let response_parts = task
        .artifacts
        .iter()
        .filter(|artifact| artifact.id == RESPONSE_ARTIFACT)
        .flat_map(|artifact| &artifact.parts);
    assert_eq!(
        response_parts.filter_map(Part::as_text).collect::<String>(),
        chunks.iter().map(|chunk| &*chunk.text).collect::<String>()
    );
}

#[tokio::test(start_paused = true)]
async fn turn_waits_until_previous_turn_is_stored() {
    let fixture = Fixture::start(WorkspaceMode::Absent, 1).await;
    let submit = async |millis| {
        let mut request = create_request(&serde_json::to_string(&[Step::Sleep(millis)]).unwrap());
        (request.context_id, request.return_immediately) = (Some("c".into()), true);
        let Ok(SendResult::Task(task)) = fixture.engine.send_message(&create_caller(), request).await else {
            panic!()
        };
        task
    };
    let (first, second) = (submit(100).await, submit(10_000).await);
    fixture.set_store_down(true);
    sleep(Duration::from_millis(200)).await;
    fixture.set_store_down(false);
    while !fixture.is_executing(&second) {
        assert_ne!(
            fixture.load_stored(&second).await.to_task(TaskProjection::FULL).status.state,
            TaskState::Failed
        );
        sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(
        fixture.load_stored(&first).await.to_task(TaskProjection::FULL).status.state,
        TaskState::Completed
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, max_shrink_time: 30_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_task_ends_once_and_streams_its_stored_events(
        actions in prop::collection::vec(generate_action(), 1..40),
        mode in prop_oneof![Just(WorkspaceMode::Absent), Just(WorkspaceMode::Isolated), Just(WorkspaceMode::create_shared())],
        max_processes in 1..4usize,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        // The paused clock advances past a deadlock, so without a timeout a deadlock would never be reported.
        let scenario = async { timeout(Duration::from_hours(1), run_scenario(actions, mode, max_processes)).await };
        runtime.unwrap().block_on(scenario).expect("a task or a call never ended");
    }
}
