//! Reads a JUnit XML report as a stream.

use std::io::{self, BufRead};

use quick_xml::Reader;
use quick_xml::encoding::DecodingReader;
use quick_xml::events::{BytesStart, Event};

use crate::domain::test_report::{MAX_OUTPUT_BYTES, TestReport, TestStatus};

/// The deepest nesting of elements that a report may have.
const MAX_DEPTH: usize = 100;

/// The `testcase` element that is being read.
struct TestCase {
    id: String,
    status: TestStatus,
    output: String,
}

/// Parses a report. A test's id is its `classname` and its `name`, joined by a dot.
pub fn parse(xml: impl BufRead) -> io::Result<TestReport> {
    let mut reader = Reader::from_reader(DecodingReader::new(xml));
    reader.config_mut().expand_empty_elements = true;
    let mut buffer = Vec::new();
    let mut report = TestReport::default();
    let mut case: Option<TestCase> = None;
    let mut depth = 0;
    let mut has_root = false;
    loop {
        buffer.clear();
        let is_at_start = reader.buffer_position() == 0;
        let event = reader.read_event_into(&mut buffer);
        match event.map_err(|error| invalid(format!("{error}, at byte {}", reader.error_position())))? {
            // The reader can change its encoding only before it has decoded anything but the declaration.
            Event::Decl(declaration) if is_at_start => {
                if let Some(encoding) = declaration.encoder().filter(|encoding| encoding.is_ascii_compatible()) {
                    reader.get_mut().set_encoding(encoding);
                }
            }
            Event::Start(element) => {
                let name = element.local_name();
                if depth == 0 && !matches!(name.as_ref(), "testsuites" | "testsuite") {
                    return Err(invalid("its root is not <testsuites> or <testsuite>".into()));
                }
                if depth == MAX_DEPTH {
                    return Err(invalid(format!("its elements are nested more than {MAX_DEPTH} deep")));
                }
                has_root = true;
                depth += 1;
                match (name.as_ref(), &mut case) {
                    ("testcase", _) => case = Some(start_case(&element)?),
                    ("failure" | "error", Some(case)) => {
                        case.status = TestStatus::Failed;
                        case.add_output(&(attribute(&element, "message")? + "\n"));
                    }
                    ("skipped", Some(case)) if case.status != TestStatus::Failed => case.status = TestStatus::Skipped,
                    _ => {}
                }
            }
            Event::End(element) => {
                depth -= 1;
                if element.local_name().as_ref() == "testcase"
                    && let Some(case) = case.take()
                {
                    report.add(&case.id, case.status, &case.output);
                }
            }
            Event::Text(text) => case.iter_mut().for_each(|case| case.add_output(&text)),
            Event::CData(text) => case.iter_mut().for_each(|case| case.add_output(&text)),
            Event::GeneralRef(reference) => {
                let escaped = format!("&{};", &*reference);
                let text = quick_xml::escape::unescape(&escaped).unwrap_or(escaped.as_str().into());
                case.iter_mut().for_each(|case| case.add_output(&text));
            }
            Event::Eof if depth > 0 => return Err(invalid("it ends in the middle of an element".into())),
            Event::Eof if !has_root => return Err(invalid("it has no element".into())),
            Event::Eof => return Ok(report),
            _ => {}
        }
    }
}

impl TestCase {
    fn add_output(&mut self, text: &str) {
        let room = MAX_OUTPUT_BYTES.saturating_sub(self.output.len());
        self.output.push_str(&text[..text.floor_char_boundary(room)]);
    }
}

fn start_case(element: &BytesStart<'_>) -> io::Result<TestCase> {
    let class = attribute(element, "classname")?;
    let name = attribute(element, "name")?;
    let id = if class.is_empty() || name.is_empty() { class + &name } else { format!("{class}.{name}") };
    let was_not_run = matches!(&*attribute(element, "status")?, "notrun" | "disabled" | "skipped");
    Ok(TestCase {
        id,
        status: if was_not_run { TestStatus::Skipped } else { TestStatus::Passed },
        output: String::new(),
    })
}

/// Returns the value of an attribute, which is empty if the element does not have it.
fn attribute(element: &BytesStart<'_>, name: &str) -> io::Result<String> {
    match element.try_get_attribute(name).map_err(|error| invalid(error.to_string()))? {
        Some(attribute) => {
            let value = attribute.normalized_value(quick_xml::XmlVersion::Implicit1_0);
            Ok(value.map_err(|error| invalid(error.to_string()))?.into_owned())
        }
        None => Ok(String::new()),
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::other(format!("it is not a JUnit report: {why}"))
}
