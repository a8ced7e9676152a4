//! Progress on standard error: a bar on a terminal, and a line now and then anywhere else.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::output::{Output, printable};
use crate::domain::{Error, Progress, Result, Unit};

const LINE_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Bar {
    task: Mutex<Option<Task>>,
    /// Whether lines go to the log, as a server's must.
    logged: bool,
}

struct Task {
    bar: ProgressBar,
    unit: Unit,
    last_line: Instant,
}

impl Bar {
    pub fn logged() -> Self {
        Self { task: Mutex::default(), logged: true }
    }

    /// Reports something that went wrong but does not stop the command.
    pub fn warn(&self, subject: &str, problem: impl std::fmt::Display) {
        self.around(|| eprintln!("{}: {}", printable(subject), printable(&problem.to_string())));
    }

    /// Reports a file that could not be used: in the results if they are JSON, and else as a warning.
    pub fn failure(&self, output: &Output, path: &str, error: &Error) -> Result<()> {
        if output.is_json() {
            let json = serde_json::json!({"path": path, "error": error.message()});
            return self.around(|| output.emit(json, String::new));
        }
        self.warn(path, error);
        Ok(())
    }

    /// Takes the bar off the screen while something is printed.
    pub fn around<T>(&self, print: impl FnOnce() -> T) -> T {
        match &*self.task.lock() {
            Some(task) => task.bar.suspend(print),
            None => print(),
        }
    }

    fn line(&self, Task { bar, unit, .. }: &Task) {
        let amount = |amount| match unit {
            Unit::Bytes => HumanBytes(amount).to_string(),
            Unit::Items => HumanCount(amount).to_string(),
        };
        let rest =
            |total| format!(" of {}, about {} left", amount(total), HumanDuration(bar.eta()));
        let rest = bar.length().map(rest).unwrap_or_default();
        let line = format!("{}: {}{rest} {}", bar.prefix(), amount(bar.position()), bar.message());
        if self.logged {
            tracing::info!("{}", line.trim_end())
        } else {
            eprintln!("{}", line.trim_end())
        }
    }
}

impl Progress for Bar {
    fn start(&self, task: &str, total: Option<u64>, unit: Unit) {
        self.finish();
        let counts = match (total, unit) {
            (Some(_), Unit::Bytes) => "{bar:28.cyan/blue} {bytes} of {total_bytes}, {eta} left",
            (Some(_), Unit::Items) => "{bar:28.cyan/blue} {human_pos} of {human_len}, {eta} left",
            (None, Unit::Bytes) => "{spinner} {bytes} in {elapsed}",
            (None, Unit::Items) => "{spinner} {human_pos} in {elapsed}",
        };
        let style = ProgressStyle::with_template(&format!("{{prefix}} {counts} {{wide_msg}}"));
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar =
            bar.with_style(style.expect("the templates are valid")).with_prefix(task.to_owned());
        if std::io::stderr().is_terminal() {
            bar.enable_steady_tick(Duration::from_millis(200));
        } else if self.logged {
            tracing::info!("{task}");
        }
        *self.task.lock() = Some(Task { bar, unit, last_line: Instant::now() });
    }

    fn advance(&self, amount: u64) {
        if let Some(task) = &mut *self.task.lock() {
            task.bar.inc(amount);
            if task.bar.is_hidden() && task.last_line.elapsed() >= LINE_EVERY {
                task.last_line = Instant::now();
                self.line(task);
            }
        }
    }

    fn detail(&self, text: &str) {
        if let Some(task) = &*self.task.lock() {
            task.bar.set_message(text.to_owned());
        }
    }

    fn finish(&self) {
        if let Some(task) = self.task.lock().take() {
            task.bar.finish_and_clear();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.finish();
    }
}
