//! Uses the vendors' official Python SDKs as clients of the gateway.

use crate::support::model::errors::{self, Handling};
use crate::support::*;

as_root_and_as_user!(anthropic_messages, openai_responses, openai_chat, google_gemini);

fn anthropic_messages(world: &World) {
    parses_every_reply_and_error(world, "anthropic", "messages");
}

fn openai_responses(world: &World) {
    parses_every_reply_and_error(world, "openai", "responses");
}

fn openai_chat(world: &World) {
    parses_every_reply_and_error(world, "openai", "chat");
}

fn google_gemini(world: &World) {
    parses_every_reply_and_error(world, "gemini", "gemini");
}

fn parses_every_reply_and_error(world: &World, provider: &str, api: &str) {
    let sdks = std::env::var("CHECKREIN_TEST_AGENTS").expect("this suite needs the SDKs that .ci/try-agents installs")
        + "/sdks";
    for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        world.export(variable, KEY);
    }
    let model = Model::start(world, []);
    world.write("client.py", include_str!("sdk_client.py"));
    world.write_config("roles/coder.toml", &format!("files.host = ['{sdks}']"));
    world.write_config("roles/other-model.toml", "model = 'another'");
    let outcomes = |id: &str, role: &str, mode: &str, names: &[String]| -> Vec<String> {
        let script = format!("{sdks}/bin/python client.py {api} {mode} {}", names.join(" "));
        world.run(id, &["--provider", provider, "--role", role], &script);
        let log = world.checkrein(&["log", id]);
        serde_json::from_str(log.lines().find_map(|line| line.strip_prefix("outcomes: ")).expect(&log)).unwrap()
    };

    for mode in ["whole", "streamed"] {
        let mut cases = vec![
            (vec![Step::say("Hello 日本")], "Hello 日本".to_owned()),
            (vec![Step::shell("ls 日本")], "ls 日本".to_owned()),
            (vec![Step::HangUp], format!("checkrein: the connection to {provider} broke after the request was sent")),
        ];
        for error in errors::all().into_iter().filter(|error| error.provider == provider) {
            let message = match &error.step {
                Step::Refuse(_, body) => &body["error"]["message"],
                // A reply that is not streamed has a status for its error.
                Step::FailInStream(error) if mode == "streamed" => &error["message"],
                _ => continue,
            };
            if error.handling == Handling::Final {
                cases.push((vec![error.step.clone()], text(message).into()));
            } else {
                cases.push((vec![error.step.clone(), Step::say("After the wait")], "After the wait".into()));
                cases.push((
                    vec![error.step, Step::refuse(400, "Refused after the wait")],
                    "Refused after the wait".into(),
                ));
            }
        }
        if mode == "streamed" {
            // This limit comes so late that the client has had the opening of the first reply.
            let limit = Step::FailInStream(
                json!({ "type": "rate_limit_error", "code": "rate_limit_exceeded", "message": "Wait" }),
            );
            let late = Step::Delayed(Box::new(limit));
            cases.push((vec![late.clone(), Step::say("After the wait")], "After the wait".into()));
            cases.push((vec![late, Step::refuse(400, "Refused after the wait")], "Refused after the wait".into()));
        }
        let mut names = Vec::new();
        for (number, (steps, _)) in cases.iter().enumerate() {
            let code = if let Step::FailInStream(error) = &steps[0] { text(&error["code"]) } else { "" };
            names.push(format!("case-{number}-{code}"));
            model.script(&names[number], steps.clone());
        }
        let seen = outcomes(mode, "coder", mode, &names);
        assert_eq!(seen.len(), cases.len());
        for (outcome, (steps, expected)) in seen.iter().zip(&cases) {
            let is_reply = matches!(steps.last(), Some(Step::Say(_) | Step::Shell(_)));
            let is_right = if is_reply {
                outcome == expected
            } else {
                outcome.starts_with("error: ") && outcome.contains(expected)
            };
            assert!(is_right, "{mode} {steps:?} gave {outcome}");
        }
        assert_contains(
            &outcomes(&format!("{mode}-denied"), "other-model", mode, &names[..1])[0],
            "checkrein: denied the request for `model",
        );
    }
}
