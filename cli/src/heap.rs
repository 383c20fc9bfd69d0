//! The allocator's settings. All of this program's own `unsafe` is here.
#![allow(unsafe_code)]

/// Has memory that is not in use stay with the system, or go back to it. Call it before any thread starts.
///
/// Left alone, glibc keeps in each thread's heap the room of the snapshots and reports that it once held. It also gives
/// that room, which is resident, to the 16 KiB buffer of each HTTP/2 connection, of which an agent's uses one page.
pub fn keep_small() -> std::io::Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: it takes two integers.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 10) };
        std::thread::Builder::new().name("picket-trim".into()).spawn(|| {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(5));
                // SAFETY: it takes one integer, and any thread may call it.
                unsafe { libc::malloc_trim(0) };
            }
        })?;
    }
    Ok(())
}
