//! A connection to a test's server that loses its replies at a chosen moment.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

pub struct Relay {
    pub url: String,
    stalled: mpsc::Receiver<TcpStream>,
}

impl Relay {
    /// The first connection hears nothing more once it has sent `marker`. Later ones are whole.
    pub fn to(server: &str, marker: &'static str) -> Self {
        let server = server.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stall, stalled) = mpsc::channel();
        thread::spawn(move || {
            let mut stall = Some(stall);
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&server).unwrap();
                let (deaf, mut stall) = (Arc::new(AtomicBool::new(false)), stall.take());
                let (heard, handle) = (deaf.clone(), client.try_clone().unwrap());
                pump(&server, &client, move |_| !heard.load(SeqCst));
                pump(&client, &server, move |bytes| {
                    let marked = memchr::memmem::find(bytes, marker.as_bytes()).is_some();
                    if let Some(stall) = stall.take_if(|_| marked) {
                        deaf.store(true, SeqCst);
                        stall.send(handle.try_clone().unwrap()).unwrap();
                    }
                    true
                });
            }
        });
        Self { url, stalled }
    }

    /// Waits for the marker, and returns what breaks the connection.
    pub fn stalled(&self) -> impl FnOnce() + use<> {
        let connection = self.stalled.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
        move || connection.shutdown(Shutdown::Both).unwrap()
    }
}

fn pump(from: &TcpStream, to: &TcpStream, mut passes: impl FnMut(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
