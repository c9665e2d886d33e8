//! Converts 1.0 JSON to and from the two 0.3 dialects. It is written from the specification, independently of
//! the host's code. Decoding is strict: a response in any other dialect fails.

use a2a_host_test_support::{Value, json};

use super::binding::Binding::{self, LegacyRest, LegacyRpc};

const COMPAT_FLAG: &str = "data_part_compat";

pub fn get_method_name(current: &str) -> &'static str {
    match current {
        "SendMessage" => "message/send",
        "SendStreamingMessage" => "message/stream",
        "GetTask" => "tasks/get",
        "ListTasks" => "tasks/list",
        "CancelTask" => "tasks/cancel",
        "SubscribeToTask" => "tasks/resubscribe",
        "CreateTaskPushNotificationConfig" => "tasks/pushNotificationConfig/set",
        "GetTaskPushNotificationConfig" => "tasks/pushNotificationConfig/get",
        "ListTaskPushNotificationConfigs" => "tasks/pushNotificationConfig/list",
        "DeleteTaskPushNotificationConfig" => "tasks/pushNotificationConfig/delete",
        "GetExtendedAgentCard" => "agent/getAuthenticatedExtendedCard",
        other => panic!("0.3 has no {other}"),
    }
}

fn remove_key(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

fn rename_key(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = remove_key(object, from) {
        object[to] = value;
    }
}

fn for_each_item(object: &mut Value, key: &str, change: impl FnMut(&mut Value)) {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(change);
}

/// Each file field's name in a 1.0 part and in a 0.3 file.
fn list_file_fields(binding: Binding) -> [(&'static str, &'static str); 4] {
    let (bytes, uri) = if binding == LegacyRpc { ("bytes", "uri") } else { ("fileWithBytes", "fileWithUri") };
    [("raw", bytes), ("url", uri), ("mediaType", "mimeType"), ("filename", "name")]
}

pub fn convert_params(binding: Binding, method: &str, mut params: Value) -> Value {
    if method == "CreateTaskPushNotificationConfig" {
        let task = remove_key(&mut params, "taskId");
        return json!({"taskId": task, "pushNotificationConfig": write_push(params)});
    }
    if method.contains("Push") {
        rename_key(&mut params, "id", "pushNotificationConfigId");
        rename_key(&mut params, "taskId", "id");
    }
    if let Some(message) = params.get_mut("message") {
        for_each_item(message, "parts", |part| write_part(binding, part));
        if binding == LegacyRpc {
            (message["kind"], message["role"]) = ("message".into(), "user".into());
        } else {
            rename_key(message, "parts", "content");
        }
    }
    if let Some(configuration) = params.get_mut("configuration") {
        configuration["blocking"] =
            (remove_key(configuration, "returnImmediately") != Some(true.into())).into();
        if binding == LegacyRest && configuration["blocking"] == false {
            remove_key(configuration, "blocking");
        }
        if let Some(push) = remove_key(configuration, "taskPushNotificationConfig") {
            configuration[if binding == LegacyRpc { "pushNotificationConfig" } else { "pushNotification" }] =
                write_push(push);
        }
    }
    params
}

fn write_push(mut config: Value) -> Value {
    if let Some(auth) = config.get_mut("authentication") {
        auth["schemes"] = json!([remove_key(auth, "scheme")]);
    }
    config
}

fn write_part(binding: Binding, part: &mut Value) {
    for (current, legacy) in list_file_fields(binding) {
        if let Some(value) = remove_key(part, current) {
            part["file"][legacy] = value;
        }
    }
    if let Some(mut data) = remove_key(part, "data") {
        if !data.is_object() {
            (data, part["metadata"][COMPAT_FLAG]) = (json!({"value": data}), true.into());
        }
        part["data"] = if binding == LegacyRest { json!({"data": data}) } else { data };
    }
    if binding == LegacyRpc {
        part["kind"] = ["text", "file", "data"].into_iter().find(|kind| part.get(kind).is_some()).into();
    }
}

pub fn convert_result(binding: Binding, method: &str, mut result: Value) -> Value {
    match method {
        "SendMessage" | "SendStreamingMessage" => return read_wrapped(binding, result),
        "GetTask" | "CancelTask" => read_object(binding, "task", &mut result),
        "ListTasks" => for_each_item(&mut result, "tasks", |task| read_object(binding, "task", task)),
        "CreateTaskPushNotificationConfig" | "GetTaskPushNotificationConfig" => {
            read_push(binding, &mut result)
        }
        "ListTaskPushNotificationConfigs" => {
            if binding == LegacyRpc {
                result = json!({"configs": result});
            }
            for_each_item(&mut result, "configs", |config| read_push(binding, config));
        }
        _ => {}
    }
    result
}

fn read_wrapped(binding: Binding, mut result: Value) -> Value {
    let kinds = [
        ("task", "task"),
        ("message", "message"),
        ("status-update", "statusUpdate"),
        ("artifact-update", "artifactUpdate"),
    ];
    let is_match = |(kind, key): &(&str, &str)| {
        if binding == LegacyRpc { result["kind"] == *kind } else { result.get(key).is_some() }
    };
    let (kind, key) =
        kinds.into_iter().find(is_match).unwrap_or_else(|| panic!("not a 0.3 result: {result}"));
    let mut inner = if binding == LegacyRpc { result } else { result[key].take() };
    read_object(binding, kind, &mut inner);
    json!({key: inner})
}

fn read_object(binding: Binding, kind: &str, object: &mut Value) {
    assert_eq!(remove_key(object, "kind"), (binding == LegacyRpc).then(|| kind.into()), "{object}");
    if kind == "message" {
        object["role"] = read_enum(binding, "ROLE_", &object["role"]);
        assert_eq!(object.get("content").is_some(), binding == LegacyRest);
        rename_key(object, "content", "parts");
    }
    let read_parts =
        |container: &mut Value| for_each_item(container, "parts", |part| read_part(binding, part));
    read_parts(object);
    for_each_item(object, "artifacts", read_parts);
    object.get_mut("artifact").map(read_parts);
    for_each_item(object, "history", |message| read_object(binding, "message", message));
    if let Some(status) = object.get_mut("status") {
        assert_ne!(status["state"], "TASK_STATE_CANCELED");
        status["state"] = read_enum(binding, "TASK_STATE_", &status["state"]);
        if let Some(message) = status.get_mut("message") {
            read_object(binding, "message", message);
        }
    }
}

fn read_enum(binding: Binding, prefix: &str, name: &Value) -> Value {
    let name = name.as_str().unwrap();
    if binding == LegacyRest {
        return name.replace("CANCELLED", "CANCELED").into();
    }
    format!("{prefix}{}", name.to_uppercase().replace('-', "_")).into()
}

fn read_part(binding: Binding, part: &mut Value) {
    let kind = ["text", "file", "data"].into_iter().find(|kind| part.get(kind).is_some()).expect("content");
    assert_eq!(remove_key(part, "kind"), (binding == LegacyRpc).then(|| kind.into()));
    if let Some(mut file) = remove_key(part, "file") {
        for (current, legacy) in list_file_fields(binding) {
            if let Some(value) = remove_key(&mut file, legacy) {
                part[current] = value;
            }
        }
    }
    if let Some(mut data) = remove_key(part, "data") {
        if binding == LegacyRest {
            data = data["data"].take();
        }
        assert!(data.is_object(), "{data}");
        if part.get_mut("metadata").and_then(|metadata| remove_key(metadata, COMPAT_FLAG)).is_some() {
            data = data["value"].take();
            if part["metadata"] == json!({}) {
                remove_key(part, "metadata");
            }
        }
        part["data"] = data;
    }
}

fn read_push(binding: Binding, outer: &mut Value) {
    let mut config = outer["pushNotificationConfig"].take();
    config["taskId"] = match binding {
        LegacyRpc => outer["taskId"].take(),
        _ => {
            let suffix = format!("/pushNotificationConfigs/{}", config["id"].as_str().unwrap());
            outer["name"].as_str().and_then(|name| name.strip_prefix("tasks/")?.strip_suffix(&suffix)).into()
        }
    };
    if let Some(auth) = config.get_mut("authentication") {
        auth["scheme"] = remove_key(auth, "schemes").unwrap()[0].take();
    }
    *outer = config;
}
