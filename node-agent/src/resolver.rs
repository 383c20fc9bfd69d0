//! How names are looked up.
#![allow(unsafe_code)]

/// Has the C library read only its files and DNS, whatever nsswitch.conf says. Call it before any thread starts.
///
/// Released programs carry their own C library. The host's NSS modules are built for another, and may crash them.
pub fn use_no_modules() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, sources: *const libc::c_char) -> libc::c_int;
        }
        for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are static C strings, and no other thread is looking anything up.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}
