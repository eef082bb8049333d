//! `tutti_buffer`

use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::group::{Group, Part, deliver};
use crate::status::{Status, given, items, report};

pub struct Buffer(Part<tutti_runtime::Buffer>);

/// Zeroed memory on every rank. A `Symm` tensor must lie in it, at one offset on all ranks.
#[unsafe(no_mangle)]
extern "C" fn tutti_buffer_create(
    group: Option<&mut Group>,
    bytes: u64,
    buffer: Option<&mut MaybeUninit<Option<Box<Buffer>>>>,
) -> Status {
    deliver(buffer, "buffer", || {
        let group = given(group, "group")?;
        let own = group.lock().allocate(bytes, 0)?;
        Ok(Buffer(Part { own, group: group.clone() }))
    })
}

/// The device address of the copy of `rank`, or null if there is no such rank.
#[unsafe(no_mangle)]
extern "C" fn tutti_buffer_address(buffer: Option<&Buffer>, rank: u32) -> *mut c_void {
    buffer.and_then(|buffer| buffer.0.own.address(rank)).unwrap_or(0) as _
}

/// Waits as `tutti_synchronize` does, and then copies.
#[unsafe(no_mangle)]
unsafe extern "C" fn tutti_buffer_write(
    buffer: Option<&mut Buffer>,
    rank: u32,
    offset: u64,
    from: *const c_void,
    bytes: usize,
) -> Status {
    report(|| {
        // SAFETY: the header asks for this many bytes.
        let (Part { own, group }, from) =
            (&given(buffer, "buffer")?.0, unsafe { items(from.cast::<u8>(), bytes, "from") }?);
        Ok(group.lock().write(own, rank, offset, from)?)
    })
}

/// Waits as `tutti_synchronize` does, and then copies.
#[unsafe(no_mangle)]
unsafe extern "C" fn tutti_buffer_read(
    buffer: Option<&mut Buffer>,
    rank: u32,
    offset: u64,
    to: *mut c_void,
    bytes: usize,
) -> Status {
    report(|| {
        let Part { own, group } = &given(buffer, "buffer")?.0;
        let to = given(
            std::ptr::NonNull::new(to.cast::<u8>())
                .or((bytes == 0).then(std::ptr::NonNull::dangling)),
            "to",
        )?;
        // SAFETY: the header asks for this many bytes, which are only written.
        Ok(group.lock().read(own, rank, offset, unsafe {
            std::slice::from_raw_parts_mut(to.as_ptr(), bytes)
        })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tutti_buffer_destroy(buffer: Option<Box<Buffer>>) {
    drop(buffer);
}
