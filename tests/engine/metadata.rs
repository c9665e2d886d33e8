//! Metadata reaches the plugin unchanged, or the request is rejected.

use a2a_host_test_support::{Value, get_answer, json};

use crate::start_scripted_host;

#[tokio::test]
async fn metadata_is_delivered_or_rejected() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let send = async |request_metadata: &str, message_metadata: &str| {
        let parts = r#"[{"data":{"steps":[{"info":true}]}}]"#;
        let message =
            format!(r#"{{"messageId":"m","role":1,"parts":{parts},"metadata":{message_metadata}}}"#);
        let body = format!(r#"{{"message":{message},"metadata":{request_metadata}}}"#);
        client.request("POST", "/a2a/rest/message:send", body).await
    };
    for (member, cause) in [
        (r#""note":"cut \ud83d""#, "unpaired UTF-16 surrogate"),
        (r#""\udc00":1"#, "unpaired UTF-16 surrogate"),
        (r#""size":[1e999]"#, "outside the range of a double"),
        (&format!(r#""size":-{}"#, "9".repeat(400)), "outside the range of a double"),
    ] {
        let metadata = format!(r#"{{"dryRun":true,{member}}}"#);
        for response in [send(&metadata, "{}").await, send("{}", &metadata).await] {
            assert!(response.status == 400 && response.text().contains(cause), "{response:?}");
        }
    }
    assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 0);

    let response = send(r#"{"dryRun":true,"note":"\ud83d\ude00 \\ud83d","size":1e308}"#, "{}").await;
    let info: Value = serde_json::from_str(&get_answer(&response.json()["task"])).unwrap();
    assert_eq!(info["metadata"], json!({"dryRun": true, "note": "😀 \\ud83d", "size": 1e308}));
}
