use super::Writer;
use crate::error::{BAD_REQUEST_TYPE, ERROR_DOMAIN, ERROR_INFO_TYPE, ProtocolError};
use crate::names::Dialect;

impl Writer {
    pub fn write_rpc_error(&mut self, id: &str, error: &ProtocolError) {
        self.raw(r#"{"jsonrpc":"2.0","id":"#)
            .raw(id)
            .raw(r#","error":{"code":"#)
            .display(error.kind.rpc_code);
        self.raw(r#","message":"#).string(&error.message);
        if self.dialect == Dialect::Current {
            self.raw(r#","data":"#).write_error_details(error);
        }
        self.raw("}}");
    }

    pub fn write_rest_error(&mut self, error: &ProtocolError) {
        let kind = error.kind;
        if self.dialect == Dialect::Current {
            self.raw(r#"{"error":{"code":"#).display(kind.rest_status().as_u16());
            self.raw(r#","status":"#).string(kind.grpc.1).raw(r#","message":"#).string(&error.message);
            self.raw(r#","details":"#).write_error_details(error).raw("}}");
        } else {
            // 0.3 specifies no error shape. Some clients check the JSON-RPC code, and others the error's
            // name.
            self.raw(r#"{"code":"#).display(kind.rpc_code).raw(r#","error":"#).string(&kind.legacy_name());
            self.raw(r#","message":"#).string(&error.message).raw("}");
        }
    }

    fn write_error_details(&mut self, error: &ProtocolError) -> &mut Self {
        self.raw(r#"[{"@type":"#).string(ERROR_INFO_TYPE).raw(r#","reason":"#).string(error.kind.reason);
        self.raw(r#","domain":"#).string(ERROR_DOMAIN).raw("}");
        if let Some(field) = error.invalid_field() {
            self.raw(r#",{"@type":"#).string(BAD_REQUEST_TYPE).raw(r#","fieldViolations":[{"field":"#);
            self.string(field).raw(r#","description":"#).string(&error.message).raw("}]}");
        }
        self.raw("]")
    }
}
