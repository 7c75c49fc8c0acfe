use serde_json::json;

use super::*;

fn compile(entries: Value) -> (Lists, Vec<Skipped>) {
    let mut skipped = Vec::new();
    let document = json!([{"name": "door", "enable": true, "blockAllowConfig": entries}]);
    (Lists::compile(&document, &mut skipped), skipped)
}

fn admits(lists: &Lists, path: &str) -> bool {
    lists.admit(&Request { path: Some(path.into()), ..Request::default() }, |_| None).0
}

#[test]
fn a_bad_entry_falls_alone_and_opens_nothing() {
    let entry = |policy, path| json!({"blockAllowPolicy": policy, "api": {"path": {"type": "REGEX", "value": path}}});
    let (lists, skipped) =
        compile(json!([entry("BLOCK_LIST", "("), entry("BLOCK_LIST", "^/admin")]));
    assert_eq!([admits(&lists, "/admin"), admits(&lists, "/")], [false, true]);
    assert!(skipped[0].reason.starts_with("blockAllowConfig[0] matches nobody: bad pattern"));

    for bad in [entry("ALLOW_LIST", "("), json!({"blockAllowPolicy": 7})] {
        let (lists, skipped) = compile(json!([bad]));
        assert_eq!((admits(&lists, "/"), skipped.len()), (false, 1));
    }
}

#[test]
fn an_entry_may_name_the_protocol_any_namespace_and_the_callee() {
    let (lists, _) = compile(json!([{"api": {"protocol": "grpc"}, "arguments": [
        {"type": "CALLER_SERVICE", "key": "*", "value": {"value": "cart"}},
        {"type": "CALLEE_METADATA", "key": "env", "value": {"value": "beta"}},
    ]}]));
    let admit = |protocol: &str, env: &str| {
        let (protocol, caller_service) = (Some(protocol.into()), Some("cart".into()));
        let request = Request { protocol, caller_service, ..Request::default() };
        let (allowed, rule) = lists.admit(&request, |key| (key == "env").then(|| env.into()));
        assert_eq!(rule.map(|rule| &**rule), Some("door"));
        allowed
    };
    assert_eq!(
        [admit("GRPC", "beta"), admit("http", "beta"), admit("grpc", "")],
        [true, false, false]
    );
}

#[test]
fn a_pattern_that_gives_up_counts_against_the_caller() {
    let long = "a".repeat(100_000);
    for (policy, pattern, short_passes, long_passes) in [
        ("BLOCK_LIST", "(?<!good)bot", true, false),
        ("ALLOW_LIST", "^(?!.*bot)", true, false),
        ("BLOCK_LIST", "bot", true, true),
    ] {
        let path = json!({"type": "REGEX", "value": pattern});
        let (lists, _) = compile(json!([{"blockAllowPolicy": policy, "api": {"path": path}}]));
        assert_eq!((admits(&lists, "a"), admits(&lists, &long)), (short_passes, long_passes));
    }
}
