//! The OAuth endpoint that creates and refreshes a made-up login. The refresh token works only once.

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

/// Answers a request for tokens with a status and a body. After a refresh, the server accepts only the new token.
pub fn grant(state: &mut State, request: &str) -> (u16, Value) {
    let is_sign_in = request.contains("made-up-code");
    let (lifetime, refresh_token) = if is_sign_in {
        (3600, "first-refresh-token")
    } else {
        state.refreshes += usize::from(request.contains("refresh_token"));
        if state.refreshes > 1 || !request.contains("first-refresh-token") {
            return (400, json!({ "error": "invalid_grant" }));
        }
        (86_400, "second-refresh-token")
    };
    let token = jwt(lifetime);
    if !is_sign_in {
        state.keys.clear();
    }
    state.keys.push(token.clone());
    let scope = "user:inference user:profile";
    (
        200,
        json!({ "access_token": token, "id_token": token, "refresh_token": refresh_token, "expires_in": lifetime, "scope": scope, "token_type": "Bearer" }),
    )
}
