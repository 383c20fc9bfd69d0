//! Makes every random choice on one thread follow from a seed: openraft's timeouts, tokio's `select!`, the order of hash
//! maps, and Picket's own ids. They all begin with the C library's `getrandom`, for which this program has its own.
#![allow(unsafe_code)]

use std::cell::RefCell;

use rand::{RngCore, SeedableRng, rngs::StdRng};

thread_local! {
    static STREAM: RefCell<Option<StdRng>> = const { RefCell::new(None) };
}

/// Call it on a new thread. tokio also counts its runtimes, so a process can play only one seed.
pub fn follow(seed: u64) {
    STREAM.set(Some(StdRng::seed_from_u64(seed)));
}

/// # Safety
///
/// `buffer` must be writable for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, flags: u32) -> isize {
    STREAM.with_borrow_mut(|stream| match stream {
        Some(stream) if length > 0 => {
            let mut bytes = vec![0; length];
            stream.fill_bytes(&mut bytes);
            // SAFETY: the caller's promise.
            unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), length) };
            length as isize
        }
        // SAFETY: the same, and this is the call that the C library would make.
        _ => unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize },
    })
}
