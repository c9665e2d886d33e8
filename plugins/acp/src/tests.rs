use a2a_host_sdk::coding::Warm;
use a2a_host_sdk::testing::{Host, Script};
use serde_json::{Value, json};

use crate::agent::Acp;

#[test]
fn cumulative_cost_is_attributed_per_turn() {
    let build_cost_update = |usd: f64| {
        let update = json!({"sessionUpdate": "usage_update", "cost": {"amount": usd, "currency": "USD"}});
        json!({"method": "session/update", "params": {"sessionId": "s", "update": update}})
    };
    let exchanges: [&[Value]; 4] = [
        &[json!({"id": 1, "result": {"protocolVersion": 1}})],
        &[json!({"id": 2, "result": {"sessionId": "s"}})],
        &[build_cost_update(1.0), json!({"id": 3, "error": {"code": -32603, "message": "it broke"}})],
        &[build_cost_update(1.5), json!({"id": 4, "result": {"stopReason": "end_turn"}})],
    ];
    let answer = |script: Script, lines: &[Value]| lines.iter().fold(script.read_line(), Script::write_line);
    let mut host = Host::<Warm<Acp>>::start(json!({"command": "agent"})).unwrap();
    host.child(exchanges.into_iter().fold(Script::default(), answer).hang());
    let costs = ["fails", "works"].map(|text| host.run(text).usage.pop().and_then(|usage| usage.cost_usd));
    assert_eq!(costs, [Some(1.0), Some(0.5)]);
}
