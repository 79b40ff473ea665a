//! Real processes on loopback, which end with the test.

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::*;

pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|cause| {
            panic!("{:?} cannot be started: {cause}", command.get_program())
        }))
    }

    pub fn quiet(command: &mut Command) -> Self {
        Self::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]));
    }

    pub async fn exit_status(&mut self) -> std::process::ExitStatus {
        eventually("it exits", async || self.0.try_wait().unwrap().is_some()).await;
        self.0.wait().unwrap()
    }

    pub fn kill(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), report)
}

/// A line of the batch example's input.
pub fn batch_line(id: usize) -> String {
    let body = json!({"model": "chat", "seed": id});
    let line = json!({"custom_id": format!("r{id}"), "method": "POST", "url": "/v1/chat/completions", "body": body});
    line.to_string()
}

pub fn batch_lines(count: usize) -> String {
    (0..count).map(|id| batch_line(id) + "\n").collect()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub async fn listening_on(port: u16) {
    eventually("the server listens", async || {
        tokio::net::TcpStream::connect(("127.0.0.1", port))
            .await
            .is_ok()
    })
    .await;
}

/// A new folder under cargo's target folder.
pub fn scratch() -> PathBuf {
    // Not `fastrand`, which a benchmark seeds.
    let name = format!("{:x}", RandomState::new().hash_one(()));
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&path).unwrap();
    path
}

/// The gateway example.
pub struct Gateway {
    pub url: String,
    pub file: PathBuf,
    pub process: Process,
    log: Arc<Mutex<String>>,
}

pub static GATEWAY: LazyLock<String> = LazyLock::new(|| build_example("gateway"));
static BATCH: LazyLock<String> = LazyLock::new(|| build_example("batch"));

/// Returns the path of the program.
pub fn build_example(name: &str) -> String {
    let profile = if cfg!(debug_assertions) {
        "dev"
    } else {
        "release"
    };
    let build = [
        "build",
        "--workspace",
        "--all-features",
        "--example",
        name,
        "--message-format",
        "json",
        "--profile",
        profile,
    ];
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo describes this package to its tests. Build scripts that watch those variables would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let messages = run(cargo.args(build));
    let executable = |line| {
        Some(
            serde_json::from_str::<Value>(line).ok()?["executable"]
                .as_str()?
                .to_owned(),
        )
    };
    messages.lines().find_map(executable).unwrap()
}

/// The files of one run of the batch example.
pub struct Batch {
    folder: PathBuf,
    pub output: PathBuf,
}

impl Batch {
    pub fn new(config: &str, input: &[u8]) -> Self {
        let folder = scratch();
        std::fs::write(folder.join("config"), config).unwrap();
        std::fs::write(folder.join("input"), input).unwrap();
        Self {
            output: folder.join("output"),
            folder,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&*BATCH);
        command.env("XDG_STATE_HOME", &self.folder);
        for name in ["config", "input", "output"] {
            command.arg(format!("--{name}")).arg(self.folder.join(name));
        }
        command
    }

    pub fn spawn(&self) -> Process {
        Process::quiet(&mut self.command())
    }

    pub fn run(&self) {
        run(&mut self.command());
    }

    /// Runs it to its end. Returns its exit status and what it reported.
    pub fn finish(&self) -> (i32, String) {
        finish(&mut self.command())
    }

    pub fn write_input(&self, input: &str) {
        std::fs::write(self.folder.join("input"), input).unwrap();
    }

    pub fn answers(&self) -> usize {
        let is_answer = |result: &&Value| result["response"]["status_code"] == 200;
        self.results().iter().filter(is_answer).count()
    }

    pub fn results(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.output).unwrap();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Gateway {
    pub fn start(config: &str, variables: &[(&str, &str)]) -> Self {
        let file = scratch().join("gateway.toml");
        std::fs::write(&file, config).unwrap();
        Self::on_file(file, variables)
    }

    /// Its state is kept beside the file.
    pub fn on_file(file: PathBuf, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(&*GATEWAY);
        command.env("XDG_STATE_HOME", file.parent().unwrap());
        command
            .arg("--config")
            .arg(&file)
            .args(["--listen", "127.0.0.1:0"])
            .env("RUST_LOG", "info");
        let mut process = Process::spawn(
            command
                .envs(variables.iter().copied())
                .stderr(Stdio::piped()),
        );
        let mut lines = BufReader::new(process.0.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let log = Arc::new(Mutex::new(String::new()));
        let writer = log.clone();
        let note = move |line: &String| *writer.lock().unwrap() += &format!("{line}\n");
        let url = lines
            .by_ref()
            .inspect(&note)
            .find_map(|line| Some(format!("{}/v1", line.strip_prefix("listening on ")?)));
        std::thread::spawn(move || lines.for_each(|line| note(&line)));
        Self {
            url: url.unwrap_or_else(|| panic!("{}", log.lock().unwrap())),
            file,
            process,
            log,
        }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }
}
