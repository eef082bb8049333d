//! NVIDIA GPUs, through the driver, which is loaded when it is first needed.

mod loading;
mod sharing;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError};

use crate::Error;
use crate::device::{
    Device, Devices, Grid, Launch, Memory, Parcel, Placement, Resource, Stream, Unit,
};

/// The least compute capability of each target, best first. PTX also runs on every later GPU.
const TARGETS: [&str; 3] = ["sm_100", "sm_90", "sm_80"];
const MAJORS: [i32; 3] = [10, 9, 8];

fn failed(call: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| Error::Device {
        call,
        reason: error
            .error_string()
            .map_or(format!("{:?}", error.0), |text| text.to_string_lossy().into()),
    }
}

/// Calls the driver in the device's context.
macro_rules! driver {
    ($device:expr, $call:ident($($argument:expr),*)) => {
        $device.context.bind_to_thread().and_then(|()| sys::$call($($argument),*).result()).map_err(failed(stringify!($call)))
    };
}

use driver;

fn unavailable(reason: String) -> Error {
    Error::Unavailable(format!("CUDA is not available: {reason}"))
}

/// Starts the driver, and gives the number of GPUs.
fn start() -> Result<i32, Error> {
    // SAFETY: this only tries to open the driver's library. Any other call would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable("the NVIDIA driver (libcuda.so) is not installed".into()));
    }
    let count = CudaContext::device_count()
        .map_err(|error| unavailable(failed("starting the driver")(error).to_string()))?;
    if count <= 0 {
        return Err(unavailable("the driver finds no GPU".into()));
    }
    Ok(count)
}

pub fn current() -> Result<u32, Error> {
    start()?;
    let mut device = 0;
    // SAFETY: the driver writes one number. A thread with no context is on the first GPU.
    Ok(unsafe { sys::cuCtxGetDevice(&mut device) }.result().map_or(0, |()| device as u32))
}

pub fn open(placement: Placement) -> Result<Devices, Error> {
    let count = start()?;
    let ordinals = placement.ordinals(count as u32, "CUDA_DEVICE_MAX_CONNECTIONS", 8)?;
    let ranks =
        ordinals.iter().map(|&ordinal| Cuda::new(ordinal)).collect::<Result<Vec<_>, _>>()?;
    let apart = &ranks[..ranks.len().min(count as usize)];
    for own in apart {
        apart.iter().try_for_each(|other| own.reach(&other.context))?;
    }
    Ok(ranks.into_iter().map(|rank| Arc::new(rank) as Arc<dyn Device>).collect())
}

fn describe(context: &CudaContext) -> Result<Unit, Error> {
    let attribute =
        |attribute| context.attribute(attribute).map_err(failed("asking about the GPU"));
    let name = context.name().map_err(failed("asking for the GPU's name"))?;
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let best = MAJORS
        .iter()
        .position(|&least| least <= major)
        .ok_or_else(|| unavailable(format!("{name} is older than sm_80")))?;
    Ok(Unit {
        name,
        place: format!("{:?}", context.uuid().map_err(failed("asking about the GPU"))?.bytes),
        targets: &TARGETS[best..],
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        ticks_per_second: 1_000_000_000,
    })
}

struct Cuda {
    context: Arc<CudaContext>,
    unit: Unit,
    stream: Arc<CudaStream>,
    start: CudaEvent,
    stop: CudaEvent,
    /// Carries the order from one stream to another.
    link: CudaEvent,
}

/// Calls `release` on a handle of the driver's when it is dropped.
struct Owner<F: Fn(u64) -> CUresult> {
    context: Arc<CudaContext>,
    handle: u64,
    release: F,
}

impl<F: Fn(u64) -> CUresult> Drop for Owner<F> {
    fn drop(&mut self) {
        if self.context.bind_to_thread().is_ok() {
            (self.release)(self.handle);
        }
    }
}

impl Cuda {
    fn new(ordinal: u32) -> Result<Self, Error> {
        let context = CudaContext::new(ordinal as usize).map_err(failed("opening a GPU"))?;
        let event = |flags| context.new_event(Some(flags)).map_err(failed("making an event"));
        Ok(Self {
            unit: describe(&context)?,
            stream: context.new_stream().map_err(failed("making a stream"))?,
            start: event(sys::CUevent_flags::CU_EVENT_DEFAULT)?,
            stop: event(sys::CUevent_flags::CU_EVENT_DEFAULT)?,
            link: event(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?,
            context,
        })
    }

    /// Lets this GPU's kernels touch the memory of `other`.
    fn reach(&self, other: &CudaContext) -> Result<(), Error> {
        let (own, peer) = (self.context.ordinal(), other.ordinal());
        if own == peer {
            return Ok(());
        }
        self.context.bind_to_thread().map_err(failed("selecting a GPU"))?;
        // SAFETY: both contexts are live.
        match unsafe { sys::cuCtxEnablePeerAccess(other.cu_ctx(), 0) } {
            CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            code => Err(Error::Unavailable(format!(
                "GPU {own} has no peer access to GPU {peer} ({}); name linked GPUs, or a single one, in CUDA_VISIBLE_DEVICES",
                failed("enabling it")(DriverError(code))
            ))),
        }
    }

    fn own(
        &self,
        handle: u64,
        release: impl Fn(u64) -> CUresult + Send + Sync + 'static,
    ) -> Resource {
        Resource {
            handle,
            owner: Box::new(Owner { context: self.context.clone(), handle, release }),
        }
    }

    fn raw(&self, stream: Stream) -> sys::CUstream {
        match stream {
            Stream::Own => self.stream.cu_stream(),
            Stream::Foreign(handle) => handle as _,
        }
    }
}

impl Device for Cuda {
    fn unit(&self) -> &Unit {
        &self.unit
    }

    fn allocate(&self, bytes: u64, _: Memory) -> Result<Resource, Error> {
        self.context.bind_to_thread().map_err(failed("selecting a GPU"))?;
        let mut address = 0;
        // SAFETY: the driver writes one address.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1) as usize) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::OutOfMemory(bytes)),
            code => code.result().map_err(failed("cuMemAlloc"))?,
        }
        // SAFETY: the owner frees the allocation once.
        Ok(self.own(address, |address| unsafe { sys::cuMemFree_v2(address) }))
    }

    fn export(&self, bytes: u64, _: Memory) -> Result<(Resource, Parcel), Error> {
        self.create_shared(bytes)
    }

    fn import(&self, bytes: u64, parcel: Parcel) -> Result<Resource, Error> {
        self.open_shared(bytes, parcel)
    }

    fn allocate_shared_with_host(&self, bytes: u64) -> Result<Resource, Error> {
        let mut address = null_mut();
        // SAFETY: the driver gives `bytes` of memory, which is then zeroed.
        unsafe {
            driver!(
                self,
                cuMemHostAlloc(
                    &mut address,
                    bytes as usize,
                    sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP
                )
            )?;
            address.cast::<u8>().write_bytes(0, bytes as usize);
        }
        // SAFETY: the owner frees the allocation once.
        Ok(self.own(address as u64, |address| unsafe { sys::cuMemFreeHost(address as _) }))
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the caller vouches for the range, and `bytes` outlives the wait below.
        unsafe {
            driver!(
                self,
                cuMemcpyHtoDAsync_v2(
                    address,
                    bytes.as_ptr().cast(),
                    bytes.len(),
                    self.stream.cu_stream()
                )
            )?
        };
        self.synchronize()
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: as in `write`.
        unsafe {
            driver!(
                self,
                cuMemcpyDtoHAsync_v2(
                    bytes.as_mut_ptr().cast(),
                    address,
                    bytes.len(),
                    self.stream.cu_stream()
                )
            )?
        };
        self.synchronize()
    }

    unsafe fn fill(&self, address: u64, byte: u8, length: u64) -> Result<(), Error> {
        // SAFETY: the caller vouches for the range.
        unsafe {
            driver!(self, cuMemsetD8Async(address, byte, length as usize, self.stream.cu_stream()))?
        };
        self.synchronize()
    }

    fn load(&self, code: &[u8]) -> Result<Resource, Error> {
        self.load_function(code)
    }

    fn occupancy(&self, function: &Resource, threads: u32) -> Result<u32, Error> {
        let mut blocks = 0;
        // SAFETY: the function is loaded, and declares its own shared memory.
        unsafe {
            driver!(
                self,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    function.handle as _,
                    threads as i32,
                    0
                )
            )?
        };
        Ok(blocks as u32)
    }

    unsafe fn launch(&self, grid: Grid, words: &[u64], stream: Stream) -> Result<(), Error> {
        // SAFETY: the attribute is plain data, for which zeros are valid.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: grid.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: grid.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.raw(stream),
            attrs: &mut early,
            numAttrs: grid.overlap.into(),
        };
        let mut parameters = [words.as_ptr() as *mut c_void];
        // SAFETY: the one parameter is the array of words, which the driver copies. The rest is the caller's.
        unsafe {
            driver!(
                self,
                cuLaunchKernelEx(&config, grid.function as _, parameters.as_mut_ptr(), null_mut())
            )
        }
    }

    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<(), Error> {
        let (earlier, later) = (self.raw(earlier), self.raw(later));
        let mut captured = [sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE; 2];
        // SAFETY: the caller vouches for the streams, and the event is this device's.
        unsafe {
            // The default stream may not even be asked while another is captured.
            let known = driver!(self, cuStreamIsCapturing(earlier, &mut captured[0])).is_ok();
            driver!(self, cuStreamIsCapturing(later, &mut captured[1]))?;
            if known && captured[0] == captured[1] {
                driver!(self, cuEventRecord(self.link.cu_event(), earlier))?;
                driver!(self, cuStreamWaitEvent(later, self.link.cu_event(), 0))?;
            }
        }
        Ok(())
    }

    fn record(&self, launches: &[Launch]) -> Result<Resource, Error> {
        let (stream, mut graph, mut executable) = (self.stream.cu_stream(), null_mut(), null_mut());
        // SAFETY: while the stream captures, nothing runs. The capture ends whatever happens within it.
        unsafe {
            driver!(
                self,
                cuStreamBeginCapture_v2(
                    stream,
                    sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
                )
            )?;
            let captured = launches
                .iter()
                .try_for_each(|launch| self.launch(launch.grid, &launch.words, Stream::Own));
            let ended = driver!(self, cuStreamEndCapture(stream, &mut graph));
            let made = captured.and(ended).and_then(|()| {
                driver!(self, cuGraphInstantiateWithFlags(&mut executable, graph, 0))
            });
            sys::cuGraphDestroy(graph);
            made?;
        }
        // SAFETY: the owner destroys the graph once.
        let resource =
            self.own(executable as u64, |graph| unsafe { sys::cuGraphExecDestroy(graph as _) });
        // SAFETY: the graph is live, and uploading runs none of it.
        unsafe { driver!(self, cuGraphUpload(executable, stream))? };
        Ok(resource)
    }

    unsafe fn replay(&self, recording: &Resource) -> Result<(), Error> {
        // SAFETY: the graph is live, and the caller vouches for its launches.
        unsafe { driver!(self, cuGraphLaunch(recording.handle as _, self.stream.cu_stream())) }
    }

    fn start_timing(&self) -> Result<(), Error> {
        self.start.record(&self.stream).map_err(failed("cuEventRecord"))
    }

    fn stop_timing(&self) -> Result<Duration, Error> {
        self.stop.record(&self.stream).map_err(failed("cuEventRecord"))?;
        let milliseconds =
            self.start.elapsed_ms(&self.stop).map_err(failed("cuEventElapsedTime"))?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }

    fn stream(&self) -> usize {
        self.stream.cu_stream() as usize
    }

    fn leave_capture(&self) -> Result<Option<Resource>, Error> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver trades one value for the thread's, and the owner trades it back.
        unsafe {
            driver!(self, cuThreadExchangeStreamCaptureMode(&mut mode))?;
            Ok(Some(self.own(0, move |_| sys::cuThreadExchangeStreamCaptureMode(&mut { mode }))))
        }
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.stream.synchronize().map_err(failed("waiting for the GPU"))
    }
}
