use super::*;
use crate::domain::{Attributes, Value};

/// The filter in a form that shows its structure and hides positions.
fn shape(filter: &Filter) -> String {
    let joined = |parts: &[Filter]| parts.iter().map(shape).collect::<Vec<_>>().join(", ");
    match filter {
        Filter::All(parts) => format!("all({})", joined(parts)),
        Filter::Any(parts) => format!("any({})", joined(parts)),
        Filter::Not(inner) => format!("not({})", shape(inner)),
        Filter::Field(condition) => format!("{} {:?}", condition.field, condition.test),
    }
}

fn parsed(text: &str) -> String {
    shape(&Filter::parse(text).unwrap().unwrap())
}

fn refusal(text: &str) -> String {
    Filter::parse(text).unwrap_err().to_string()
}

#[test]
fn or_binds_tighter_than_and() {
    assert_eq!(parsed("a:* AND b:* OR -c:*"), "all(a Present, any(b Present, not(c Present)))");
    assert_eq!(parsed("(a:* AND b:*) OR c:*"), "any(all(a Present, b Present), c Present)");
}

#[test]
fn values_of_every_kind_are_read() {
    assert_eq!(parsed("p<=-1.5e2"), "p Below { limit: Number(-150.0), or_equal: true }");
    assert_eq!(parsed("ok != True"), "not(ok OneOf([Flag(true)]))");
    assert_eq!(
        parsed(r#""a b" = (x-1 OR 'it\'s "so"' OR "\u00e9\\" OR 7)"#),
        r#"a b OneOf([Text("x-1"), Text("it's \"so\""), Text("é\\"), Number(7.0)])"#
    );
    assert_eq!(Filter::parse("  ").unwrap(), None);
}

#[test]
fn a_mistake_is_reported_with_its_position() {
    for (text, expected) in [
        ("price == 3", r#"position 7: found "==", expected one of"#),
        ("é = 1 and b = 2", r#"position 7: found "and", expected AND or OR, in capitals"#),
        ("a IN (1, 2)", "position 3: found \"IN\", expected an operator; a list is written"),
        ("a = \"open", "position 5: this quotation mark is never closed"),
        ("(a = 1", "position 7: found the end"),
        ("a = 1 AND", "position 10: found the end, expected an attribute's name"),
        ("day > 2024-01-02", "position 7: found \"2024-01-02\", expected a number, or text in"),
        ("n = 9007199254740993", "use a string"),
        ("a < true", "position 5: true and false have no order"),
    ] {
        assert!(refusal(text).contains(expected), "{text}: {}", refusal(text));
    }
}

#[test]
fn absurd_nesting_and_length_are_refused() {
    assert!(refusal(&"(".repeat(100_000)).contains("position 34: nested more than 32 deep"));
    assert!(refusal(&"NOT ".repeat(50_000)).contains("nested more than 32 deep"));
    assert!(refusal(&["a=1"; 10_001].join(" OR ")).contains("at most 10000 values"));
    assert!(SharedFilter::parse(&["-a:*"; 10_000].join(" OR ")).is_ok());
    assert!(SharedFilter::parse(&["-a:*"; 10_001].join(" OR ")).is_err());
    assert!(refusal(&" ".repeat(Filter::MAX_BYTES + 1)).contains("the limit is"));
}

#[test]
fn a_misspelt_field_or_a_value_of_the_wrong_kind_is_refused() {
    let mut fields = Fields::default();
    fields.learn(&Attributes::new([("price".into(), Value::Number(3.0))].into()).unwrap());
    let check = |text| fields.check(&Filter::parse(text).unwrap().unwrap());
    assert_eq!(check("price < 3"), Ok(()));
    let message = check("price < 3 AND NOT prcie = 1").unwrap_err().to_string();
    assert!(message.contains("position 19") && message.contains(r#"did you mean "price"?"#));
    assert!(check(r#"price = "3""#).unwrap_err().message().contains("holds numbers"));
}
