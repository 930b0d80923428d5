use std::process::Command;

use super::*;

const AWKWARD: &str = " a'b\"c\\ $HOME `x` =:#!\n\té😀";

fn job(text: &str) -> Job {
    let files = [
        ("password", &b"hunter2 \"/\\\n\xc2\x85"[..]),
        ("raw.bin", b"\xff"),
        ("port", b"5432\n"),
        ("awkward", AWKWARD.as_bytes()),
        ("base", b"a: {b: 1, c: [1, 2], d: x}\ne: ~\n"),
        ("over", b"a: {c: [3], d: null, f: 1.5}\n"),
        ("toml", b"when = 1979-05-27T07:32:00Z\n\n[[server]]\nname = \"a\"\nports = [1, 2]\n"),
    ];
    let files = files.map(|(path, data)| (path.into(), data.into()));
    Job { text: text.into(), inputs: [("db".into(), Input { files: files.into() })].into(), is_text_secret: false }
}

fn run(text: &str) -> Result<String, String> {
    evaluate(&job(text))
}

fn value(expression: &str) -> String {
    run(&format!("{{{{ {expression} }}}}")).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn filters_quote_for_each_format() {
    for (expression, output) in [
        ("db.password | tojson", "\"hunter2 \\\"/\\\\\\n\u{85}\""),
        ("db.password | toyaml", r#""hunter2 \"/\\\n\u0085""#),
        ("db.password | urlencode", "hunter2%20%22%2F%5C%0A%C2%85"),
        ("db['raw.bin'] | b64encode", "/w=="),
        ("'\u{feff}aG\r\nk=\n' | b64decode", "hi"),
        ("{'a': [1, {}], 2: []} | tojson(indent=1)", "{\n \"2\": [],\n \"a\": [\n  1,\n  {}\n ]\n}"),
        ("db.absent | default('<none>')", "<none>"),
        ("'abc' | sha256", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("db.awkward | toproperties", r#"\ a'b"c\\\ $HOME\ `x`\ \=\:\#\!\n\t\u00E9\uD83D\uDE00"#),
        ("{'a b': {'c': [true, none]}, 'd': 1} | toproperties", "a\\ b.c[0]=true\na\\ b.c[1]=\nd=1\n"),
        ("['a b', 1, false] | toshell", "'a b' '1' 'false'"),
        ("[1, 'a'] | totoml", r#"[1, "a"]"#),
    ] {
        assert_eq!(value(expression), output);
    }
    assert_eq!(run("a\n").unwrap(), "a\n");
}

#[test]
fn a_shell_and_a_toml_parser_read_back_what_was_quoted_for_them() {
    let script = value("{'WORD': db.awkward} | toshell") + r#"printf %s "$WORD""#;
    assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, AWKWARD.as_bytes());
    let table: toml::Table = format!("word = {}", value("db.awkward | totoml")).parse().unwrap();
    assert_eq!(table["word"].as_str(), Some(AWKWARD));
}

#[test]
fn structured_text_is_read_merged_and_written() {
    for (expression, output) in [
        ("db.port | int + 1", "5433"),
        ("db.port | float / 2", "2716.0"),
        ("'ff\\n' | int(base=16)", "255"),
        ("'x' | int(7)", "7"),
        (r#"('{"user": "app", "id": 18446744073709551615}' | fromjson).id"#, "18446744073709551615"),
        (
            "db.base | fromyaml | merge(db.over | fromyaml) | tojson",
            r#"{"a": {"b": 1, "c": [3], "f": 1.5}, "e": null}"#,
        ),
        (
            "{'a': 1} | merge({'b': none, 'c': {'d': none, 'e': 2}}) | tojson",
            r#"{"a": 1, "b": null, "c": {"d": null, "e": 2}}"#,
        ),
        ("{'a': none, 'b': 1} | merge({'a': none, 'b': none}) | tojson", r#"{"a": null}"#),
        ("'' | fromyaml | merge({'a': 1}, '# nothing' | fromyaml, {'a': {'b': 2}}) | tojson", r#"{"a": {"b": 2}}"#),
        (
            "'[no, true, 0644, 0x1F, 0o17, -3, 1e3, 1.10.2, \"1\", nan, e, 1_000]' | fromyaml | tojson",
            r#"["no", true, "0644", 31, 15, -3, 1e3, "1.10.2", "1", "nan", "e", "1_000"]"#,
        ),
        ("'{a: &x {b: 1}, c: {<<: *x, d: 2}}' | fromyaml | tojson", r#"{"a": {"b": 1}, "c": {"b": 1, "d": 2}}"#),
        ("db.toml | fromtoml | totoml == db.toml | string", "True"),
        ("(db.toml | fromtoml).when | tojson", r#""1979-05-27T07:32:00Z""#),
    ] {
        assert_eq!(value(expression), output, "{expression}");
    }
}

#[test]
fn digits_types_of_keys_and_tags_are_kept_or_the_template_fails() {
    let numbers =
        "[0.9090909090909091, 1.10, -0, 1e999, 3.14159265358979323846, 1234567890123456789012345678901234567890]";
    let typed = "{2020-01-01: [0644, 1_000, .inf, 0x1F], 80: !secret \"a\", \"81\": \"yes\", on: [no, !!binary \"aGk=\", !A {\"b\": 1}]}";
    for (text, filters, output) in [
        (numbers, "fromjson | tojson", numbers),
        (numbers, "fromyaml | toyaml", numbers),
        (numbers, "fromjson | last", "1234567890123456789012345678901234567890"),
        (numbers, "fromjson | first * 11", "10.0"),
        (numbers, "fromjson | last | float > 1", "True"),
        ("v: 1.10", "fromyaml | merge({}) | toproperties", "v=1.10\n"),
        (typed, "fromyaml | merge({}) | toyaml", typed),
        ("{80: a, b: !!str 1}", "fromyaml | merge({'80': 'c'}) | toyaml", r#"{80: "c", "b": "1"}"#),
        ("{80: a, true: b}", "fromyaml | tojson", r#"{"80": "a", "true": "b"}"#),
        ("{80: a}", "fromyaml | items | list | toyaml", r#"[[80, "a"]]"#),
        ("{a: [1, b]}", "fromyaml", "{'a': [1, 'b']}"),
        ("\u{feff}1\n", "int", "1"),
    ] {
        assert_eq!(value(&format!("'{text}' | {filters}")), output, "{filters}");
    }
    for filters in ["tojson", "totoml", "toshell", "toproperties", "first | upper", "items | list | first | join"] {
        let text = if filters.starts_with("first") { "\n- !hunter2 a" } else { "\np: !hunter2 a" };
        let job = Job { is_text_secret: true, ..job(&format!("{{{{ {text:?} | fromyaml | {filters} }}}}")) };
        let error = evaluate(&job).unwrap_err();
        assert!(error.contains("a tag at its line 2") && !error.contains("hunter2"), "{filters}: {error}");
    }
    assert!(run(&format!("{{{{ '{numbers}' | fromjson | totoml }}}}")).unwrap_err().contains("more digits"));
    assert!(run("{{ 'a = inf' | fromtoml | tojson }}").unwrap_err().contains("no infinity"));
}

#[test]
fn an_undefined_name_is_an_error_through_any_filter() {
    let filters = "tojson toyaml totoml toshell toproperties urlencode b64encode sha256 fromjson fromyaml fromtoml merge int upper";
    let through_filters = filters.split(' ').map(|filter| format!("db.x | {filter}"));
    let others = ["db.pasword", "[db.x] | toyaml", "{'a': db.x} | tojson", "'a' ~ db.x", "{} | merge(db.x)"];
    for expression in through_filters.chain(others.map(String::from)) {
        let error = run(&format!("first\n{{{{ {expression} }}}}")).unwrap_err();
        assert!(error.starts_with("line 2, ") && error.ends_with("undefined value"), "{error}");
    }
}

#[test]
fn an_error_gives_its_cause_but_quotes_no_input_and_no_file_can_be_read() {
    for (text, cause) in [
        ("{{ db.password | int }}", "invalid operation"),
        ("{{ [1] | map(db.password) | list }}", "unknown filter"),
        ("{{ db[db.password].x }}", "undefined value"),
        ("{% include '/etc/passwd' %}", "include"),
        ("{{ db.password | fromjson }}", "not valid JSON, at its line 1"),
        ("{{ ('a = 1\\n' ~ db.password) | fromtoml }}", "not valid TOML, at its line 2"),
        ("{{ ('a: [' ~ db.password) | fromyaml }}", "not valid YAML"),
        ("{{ ('a\\n---\\n' ~ db.password[:7]) | fromyaml }}", "a second document"),
        ("{{ db | fromjson }}", "fromjson takes text"),
        ("{{ db.password | merge({}) }}", "merge takes maps"),
        ("{{ {db.password: 1} | toshell }}", "no name for a shell's variable"),
        ("{{ {db.password: none} | totoml }}", "TOML has no null"),
        ("{{ db['raw.bin'] | toproperties }}", "no binary data"),
        ("{{ db.port | trimm }}", r#"unknown filter "trimm"; did you mean "trim"?"#),
    ] {
        let error = run(text).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_text_from_a_secret_is_not_quoted_either() {
    for text in ["\n{% hunter2 %}", "\n{{ hunter2 }}", "\n{{ 1 | hunter2 }}", "\nhunter2 {{ 1 + 'a' }}"] {
        let error = evaluate(&Job { is_text_secret: true, ..job(text) }).unwrap_err();
        assert!(error.starts_with("line 2: ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn unknown_names_are_found_in_any_branch_and_known_ones_are_not() {
    for (text, fault) in [
        (
            "{% if false %}\n{{ db.port | trimm }}{% endif %}",
            r#"line 2, "{{ db.port | trimm }}{% endif %}": unknown filter "trimm""#,
        ),
        ("{% filter uper %}{% endfilter %}", r#"did you mean "upper"?"#),
        ("{{ 1 is evn }}", r#"unknown test "evn"; did you mean "even"?"#),
        ("{% for k in dbs %}{{ k }}{% endfor %}", r#"unknown input "dbs"; did you mean "db"?"#),
        ("{% macro m() %}{{ cfg.a }}{% endmacro %}", r#"unknown input "cfg""#),
        ("{{ cfg['default.conf'] }}", r#"unknown input "cfg""#),
        ("{{ db | map('trimm') }}", r#"unknown filter "trimm""#),
        ("{{ db | rejectattr('a', 'eqq', 1) }}", r#"unknown test "eqq""#),
        ("{{ lookup('a') }}", r#"unknown function "lookup""#),
    ] {
        let Err(Flaw::UnknownName(found)) = check(&job(text)) else { panic!("nothing found in {text}") };
        assert!(found.contains(fault), "{found}");
    }
    for text in [
        "{% if db.a %}{% set x = 1 %}{% else %}{% set x = 2 %}{% endif %}{{ x }}",
        "{% for k, v in db | items if v is string %}{{ loop.index }}{{ k }}{% endfor %}",
        "{% macro m(a, b=1) %}{{ caller() }}{{ a }}{{ b }}{% endmacro %}{% call m(1) %}{% endcall %}",
        "{% with n = namespace(a=range(3)) %}{{ n.a }}{% endwith %}",
        "{{ db | map('trim') | map(attribute='a') | selectattr('b') | select('eq', 'c' if db else 'd') | select }}",
        "{{ extra | default(1) }}{% if more is defined %}{{ more }}{% endif %}",
    ] {
        assert_eq!(check(&job(text)), Ok(()), "{text}");
    }
    let uses = names::FILTERS
        .iter()
        .map(|name| format!("| {name}"))
        .chain(names::TESTS.iter().map(|name| format!("is {name}(1)")));
    uses.for_each(|it| assert_eq!(check(&job(&format!("{{{{ db {it} }}}}"))), Ok(())));
}
