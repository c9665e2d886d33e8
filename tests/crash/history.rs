//! The responses that clients observed, and their verification against the final contents of the store.

use std::collections::{BTreeMap, HashMap, HashSet};

use a2a_host_test_support::{MockServer, Value, get_answer, get_state, json, wait_until};
use futures::StreamExt;

use super::retrying_client::RetryingClient;

#[derive(Default)]
pub struct ObservedHistory {
    tasks: HashMap<String, ObservedTask>,
    task_id_by_message_id: HashMap<String, String>,
}

#[derive(Default)]
struct ObservedTask {
    final_status: Option<Value>,
    /// The response text when the task reached a terminal state.
    final_answer: Option<String>,
    streamed: Vec<(u64, Value)>,
    has_webhook: bool,
}

pub fn is_terminal(task: &Value) -> bool {
    matches!(get_state(task), "COMPLETED" | "FAILED" | "CANCELED" | "REJECTED")
}

fn get_task_id(task: &Value) -> String {
    task["id"].as_str().unwrap().into()
}

impl ObservedTask {
    fn record_status(&mut self, update: &Value) {
        if let Some(final_status) = &self.final_status {
            assert_eq!(final_status, &update["status"], "a final state changed");
        } else if is_terminal(update) {
            self.final_status = Some(update["status"].clone());
        }
    }
}

impl ObservedHistory {
    fn get_or_insert_task(&mut self, task: &Value, message: Option<&str>) -> &mut ObservedTask {
        if let Some(message) = message {
            let first = self.task_id_by_message_id.entry(message.into()).or_insert_with(|| get_task_id(task));
            assert_eq!(*first, get_task_id(task), "a resent message made a second task");
        }
        self.tasks.entry(get_task_id(task)).or_default()
    }

    pub fn record_task(&mut self, task: &Value, message: Option<&str>) {
        let observed = self.get_or_insert_task(task, message);
        observed.record_status(task);
        observed.final_answer = is_terminal(task).then(|| get_answer(task));
    }

    pub fn record_event(
        &mut self,
        task: &Value,
        message: Option<&str>,
        event_id: Option<u64>,
        event: &Value,
    ) {
        let observed = self.get_or_insert_task(task, message);
        event
            .get("task")
            .or(event.get("statusUpdate"))
            .into_iter()
            .for_each(|update| observed.record_status(update));
        observed.streamed.extend(
            event_id.filter(|_| event.get("task").is_none()).map(|event_id| (event_id, event.clone())),
        );
    }

    pub fn expect_webhook(&mut self, task: &Value) {
        self.get_or_insert_task(task, None).has_webhook = true;
    }

    /// A single host's crash may lose the last chunks of an unfinished response, so only replicas guarantee
    /// that a resumed stream equals the stored one (`resumes_exactly`).
    pub async fn verify(self, client: &RetryingClient, webhook: &MockServer, resumes_exactly: bool) {
        let mut unfinished = Vec::new();
        let stored = wait_until("every task to end", async || {
            let tasks = list_all_tasks(client).await;
            let current = Vec::from_iter(tasks.values().filter(|task| !is_terminal(task)).cloned());
            // The last report identifies a task that never ends.
            if std::mem::replace(&mut unfinished, current) != unfinished {
                println!("unfinished tasks: {}", json!(unfinished));
            }
            unfinished.is_empty().then_some(tasks)
        })
        .await;
        let first_messages: HashSet<_> =
            stored.values().map(|task| task["history"][0]["messageId"].to_string()).collect();
        assert_eq!(first_messages.len(), stored.len(), "a message ran as two tasks");
        for task in stored.values() {
            let text = get_answer(task);
            assert!(text.matches('<').count() <= 1, "a task ran twice: {task}");
            assert!(
                get_state(task) != "COMPLETED" || text.ends_with('>'),
                "a completed task lacks its answer: {task}"
            );
            assert!(get_state(task) != "FAILED" || task["metadata"]["code"] == "unavailable", "{task}");
        }
        check_conversations(&stored);

        let check = async |(id, observed): (&String, &ObservedTask)| {
            let task = stored
                .get(id)
                .unwrap_or_else(|| panic!("task {id} was acknowledged but is not in the store"));
            assert!(
                observed.final_status.iter().all(|final_status| *final_status == task["status"]),
                "a final state changed: {task}"
            );
            assert!(
                observed.final_answer.iter().all(|final_answer| *final_answer == get_answer(task)),
                "an answer changed: {task}"
            );
            if !observed.streamed.is_empty() && (resumes_exactly || get_state(task) == "COMPLETED") {
                assert_eq!(
                    observed.streamed,
                    replay_events(client, id).await,
                    "a stream missed or repeated an event"
                );
            }
        };
        futures::stream::iter(&self.tasks).for_each_concurrent(8, check).await;

        let webhook_task_ids: HashSet<_> = self
            .tasks
            .iter()
            .filter(|(_, observed)| observed.has_webhook)
            .map(|(id, _)| id.clone())
            .collect();
        let are_all_notified = async || {
            let updates = webhook
                .list_requests()
                .into_iter()
                .filter_map(|request| request.json().get("statusUpdate").cloned());
            let notified_ids: HashSet<String> =
                updates.filter(is_terminal).map(|update| update["taskId"].as_str().unwrap().into()).collect();
            webhook_task_ids.is_subset(&notified_ids).then_some(())
        };
        wait_until("each webhook to receive a terminal status", are_all_notified).await;

        let mut counts = BTreeMap::<_, usize>::new();
        stored.values().for_each(|task| *counts.entry(get_state(task)).or_default() += 1);
        println!(
            "{} tasks were observed, {} with webhooks; stored: {counts:?}",
            self.tasks.len(),
            webhook_task_ids.len()
        );
        assert!(
            ["COMPLETED", "FAILED"].iter().all(|state| counts.contains_key(state)),
            "no kill interrupted a task"
        );
    }
}

async fn list_all_tasks(client: &RetryingClient) -> BTreeMap<String, Value> {
    'restart: loop {
        let (mut tasks, mut token) = (BTreeMap::new(), json!(""));
        loop {
            let page = client
                .call("ListTasks", json!({"pageSize": 100, "pageToken": token, "includeArtifacts": true}))
                .await
                .unwrap();
            tasks.extend(
                page["tasks"].as_array().unwrap().iter().map(|task| (get_task_id(task), task.clone())),
            );
            token = page["nextPageToken"].clone();
            match (token == "", page["totalSize"] == tasks.len()) {
                (true, true) => return tasks,
                // A task was updated during pagination and moved to the first page.
                (true, false) => continue 'restart,
                _ => {}
            }
        }
    }
}

/// Asserts that each completed turn of a shared conversation read a distinct saved state.
fn check_conversations(stored: &BTreeMap<String, Value>) {
    let mut seen = HashSet::new();
    let is_shared = |task: &&Value| task["contextId"].as_str().unwrap().starts_with("shared-");
    for task in stored.values().filter(is_shared).filter(|task| get_state(task) == "COMPLETED") {
        assert!(
            seen.insert((task["contextId"].to_string(), get_answer(task))),
            "a conversation had two writers: {task}"
        );
    }
}

async fn replay_events(client: &RetryingClient, id: &str) -> Vec<(u64, Value)> {
    let attempt = async || {
        let events = client.stream("SubscribeToTask", &json!({"id": id}), Some(1)).await;
        let is_complete =
            events.last().and_then(|(_, event)| event.get("statusUpdate")).is_some_and(is_terminal);
        is_complete
            .then(|| events.into_iter().filter_map(|(event_id, event)| Some((event_id?, event))).collect())
    };
    wait_until("a task's events", attempt).await
}
