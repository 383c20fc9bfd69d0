//! The allocator's setting. All of this program's own `unsafe` is here.
#![allow(unsafe_code)]

/// Has large blocks go back to the system when they are freed. Call it before any thread starts.
///
/// Left alone, glibc raises its threshold to the largest block freed so far, up to 32 MiB. Each thread's heap then
/// keeps the room of the snapshots and reports that it once held.
pub fn return_large_blocks() {
    // SAFETY: it takes two integers. 128 KiB is glibc's own first threshold, which setting it pins.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
