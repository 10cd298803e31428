#include "tools/doctor/checks.h"

#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "tools/doctor/child.h"
#include "tools/doctor/driver_probe.h"

static const char *const probe_argv[] = {"/proc/self/exe", "doctor", "--probe", NULL};

/* Takes the size as its argument. */
static const char python_probe[] =
    "import ctypes as c, sys\n"
    "cuda, context, block = c.CDLL('libcuda.so.1'), c.c_void_p(), c.c_uint64()\n"
    "cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)\n"
    "cuda.cuCtxSetCurrent(context); cuda.cuMemAlloc_v2(c.byref(block), "
    "c.c_size_t(int(sys.argv[1])))\n"
    "print('Python', sys.version.split()[0])";

#define NO_TORCH "none"
static const char torch_probe[] =
    "import importlib.util\n"
    "torch = importlib.util.find_spec('torch') and importlib.import_module('torch')\n"
    "if torch and torch.version.cuda: torch.empty(1, device='cuda'); print('PyTorch', "
    "torch.__version__)\n"
    "else: print('" NO_TORCH "')";

/* Returns whether the check passed. `format` gives the detail. */
__attribute__((format(printf, 5, 6))) static bool add(doctor_results *all, const char *check,
                                                      enum doctor_status status, const char *remedy,
                                                      const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    *ARRAY_PUSH(all) =
        (struct doctor_result){check, status, must_vformat(format, arguments), remedy};
    va_end(arguments);
    return status == DOCTOR_OK;
}

static bool check_settings(doctor_results *all)
{
    struct options options;
    struct option_error error;
    options_warn_of_unknown();
    if (!options_from_environment(&options, &error))
        return add(all, "settings", DOCTOR_PROBLEM, "correct or unset it", "%s", error.text);
    return add(all, "settings", DOCTOR_OK, NULL, "the MEMPOOL_* values are valid");
}

static bool check_driver(doctor_results *all)
{
    struct child_result child = child_run(WITHOUT_SHIM, probe_argv);
    if (!child.succeeded)
        return add(all, "driver", DOCTOR_PROBLEM,
                   "see that nvidia-smi works and shows CUDA 12.0 or later, that "
                   "CUDA_VISIBLE_DEVICES leaves a device, and that a container has --gpus",
                   "%s", child.last_line);
    return add(all, "driver", DOCTOR_OK, NULL, "%s", child.last_line);
}

static bool check_hook(doctor_results *all)
{
    struct child_result child = child_run(WITH_SHIM, probe_argv);
    if (!child.succeeded || !child.saw_probe)
        return add(all, "hook", DOCTOR_PROBLEM,
                   "try with nothing else in LD_PRELOAD and with room in TMPDIR; if that "
                   "doesn't help, install mempool again",
                   "%s",
                   child.succeeded ? "an allocation didn't reach the trace" : child.last_line);
    return add(all, "hook", DOCTOR_OK, NULL, "a real allocation reached the trace");
}

static bool check_python(doctor_results *all, const char *python)
{
    char *size = must_format("%d", PROBE_BYTES);
    struct child_result child =
        child_run(WITH_SHIM, (const char *[]){python, "-c", python_probe, size, NULL});
    free(size);
    if (!child.found)
        return add(all, "python", DOCTOR_ABSENT, "if you use Python, name it with --python", "%s",
                   child.last_line);
    if (!child.succeeded)
        return add(all, "python", DOCTOR_PROBLEM, "name your Python with --python", "%s",
                   child.last_line);
    if (!child.saw_python_frames)
        return add(all, "python", DOCTOR_PROBLEM, "use CPython 3.10 to 3.15",
                   "%s: its lines don't reach the trace", child.last_line);
    return add(all, "python", DOCTOR_OK, NULL, "%s: its lines reach the trace", child.last_line);
}

static bool check_torch(doctor_results *all, const char *python)
{
    struct child_result child =
        child_run(WITH_SHIM, (const char *[]){python, "-c", torch_probe, NULL});
    if (!child.succeeded)
        return add(all, "pytorch", DOCTOR_PROBLEM,
                   "see whether PyTorch can make a CUDA tensor without mempool", "%s",
                   child.last_line);
    if (strcmp(child.last_line, NO_TORCH) == 0)
        return add(all, "pytorch", DOCTOR_ABSENT, "if another Python has, name it with --python",
                   "%s has no PyTorch for CUDA", python);
    if (!child.saw_tensor)
        return add(all, "pytorch", DOCTOR_PROBLEM,
                   "use an official build with its native allocator; see PYTORCH_CUDA_ALLOC_CONF",
                   "%s: only blocks reach the trace, not tensors", child.last_line);
    return add(all, "pytorch", DOCTOR_OK, NULL, "%s: its tensors reach the trace", child.last_line);
}

static bool check_cupti(doctor_results *all)
{
    if (!child_run(WITH_AUDIT, probe_argv).audit_agreed)
        return add(all, "cupti", DOCTOR_ABSENT,
                   "only MEMPOOL_AUDIT needs it: put the folder of libcupti.so in LD_LIBRARY_PATH, "
                   "and run no other profiler",
                   "it didn't confirm an allocation");
    return add(all, "cupti", DOCTOR_OK, NULL, "it agrees with the trace");
}

static bool check_nsys(doctor_results *all)
{
    struct child_result child =
        child_run(WITHOUT_SHIM, (const char *[]){"nsys", "--version", NULL});
    if (!child.succeeded)
        return add(all, "nsys", DOCTOR_ABSENT,
                   "only the NVTX ranges need it: install Nsight Systems, and put nsys in PATH",
                   "%s", child.last_line);
    return add(all, "nsys", DOCTOR_OK, NULL, "%s", child.last_line);
}

doctor_results doctor_run_checks(const char *python)
{
    doctor_results all = {0};
    check_settings(&all);
    bool hooked = check_driver(&all) ? check_hook(&all)
                                     : add(&all, "hook", DOCTOR_SKIPPED, NULL, "needs the driver");
    bool has_python = hooked ? check_python(&all, python)
                             : add(&all, "python", DOCTOR_SKIPPED, NULL, "needs the hook");
    if (has_python)
        check_torch(&all, python);
    else
        add(&all, "pytorch", DOCTOR_SKIPPED, NULL, "needs Python");
    if (hooked)
        check_cupti(&all);
    else
        add(&all, "cupti", DOCTOR_SKIPPED, NULL, "needs the hook");
    check_nsys(&all);
    return all;
}
