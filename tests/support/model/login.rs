//! The OAuth endpoint that refreshes a made-up login. The refresh token works only once.

use base64::Engine;

use super::State;
use crate::support::{Value, json};

/// Returns an unsigned token in the form that Codex stores. The token expires in `seconds`.
pub fn jwt(seconds: i64) -> String {
    let account = json!({ "chatgpt_account_id": "made-up-account", "chatgpt_plan_type": "plus" });
    let claims = json!({ "exp": jiff::Timestamp::now().as_second() + seconds, "https://api.openai.com/auth": account });
    let encode = |part: Value| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(part.to_string());
    format!("{}.{}.made-up", encode(json!({ "alg": "none" })), encode(claims))
}

/// Answers a refresh request with a status and a body. After a refresh, the server accepts only the new token.
pub fn refresh(state: &mut State, request: &str) -> (u16, Value) {
    state.refreshes += 1;
    if state.refreshes > 1 || !request.contains("first-refresh-token") {
        return (400, json!({ "error": "invalid_grant" }));
    }
    let token = jwt(86_400);
    state.keys = vec![token.clone()];
    let scope = "user:inference user:profile";
    (
        200,
        json!({ "access_token": token, "id_token": token, "refresh_token": "second-refresh-token", "expires_in": 86_400, "scope": scope }),
    )
}
