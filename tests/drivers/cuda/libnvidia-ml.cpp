// A test libnvidia-ml.so.1, over the same made-up machine as the test libcuda.
#include <strings.h>

#include <vector>

#include "machine.h"

enum Result {
  SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6,
  INSUFFICIENT_SIZE, DRIVER_NOT_LOADED = 9, TIMEOUT, FUNCTION_NOT_FOUND = 13, GPU_IS_LOST = 15,
  ARGUMENT_VERSION_MISMATCH = 25
};

#define TRY(call) \
  if (int failure = (call)) return failure

static int started;

static int index_of(const Gpu* gpu) { return gpu - machine().gpus; }

static bool driver_is_before(int branch) { return atoi(machine().driver) < branch; }

static int check(const Gpu* gpu, int feature = -1) {
  if (!started) return UNINITIALIZED;
  if (gpu < machine().gpus || index_of(gpu) >= gpu_count()) return INVALID_ARGUMENT;
  if (gpu->settings[FORBIDDEN]) return NO_PERMISSION;
  if (gpu->settings[LOST]) return GPU_IS_LOST;
  return feature >= 0 && gpu->settings[UNSUPPORTED] >> feature & 1 ? NOT_SUPPORTED : SUCCESS;
}

static int give(const std::string& text, char* buffer, unsigned length) {
  if (text.size() >= length) return INSUFFICIENT_SIZE;
  strcpy(buffer, text.c_str());
  return SUCCESS;
}

static std::vector<int> pids_on(const Gpu* gpu) {
  std::vector<int> pids;
  for (int slot = 0; slot < PROCESSES; slot++)
    if (machine().processes[slot].contexts >> index_of(gpu) & 1)
      if (int pid = pid_in_slot(slot); pid >= 0) pids.push_back(pid);
  if (gpu->settings[STRANGER]) pids.push_back(gpu->settings[STRANGER]);
  if (gpu->settings[MPS_SERVER]) pids.push_back(gpu->settings[MPS_SERVER]);
  return pids;
}

EXPORT nvmlInitWithFlags(unsigned) { return open_machine() ? (started++, SUCCESS) : DRIVER_NOT_LOADED; }
EXPORT nvmlInit_v2() { return nvmlInitWithFlags(0); }
EXPORT nvmlShutdown() { return started ? (started--, SUCCESS) : UNINITIALIZED; }

EXPORT nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return started ? give(machine().driver, version, length) : UNINITIALIZED;
}

EXPORT nvmlDeviceGetCount_v2(unsigned* count) {
  return started ? (*count = gpu_count(), SUCCESS) : UNINITIALIZED;
}

EXPORT nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu** gpu) {
  return started ? check(*gpu = machine().gpus + index) : UNINITIALIZED;
}

// nvml.h gives GPU_IS_LOST here "if any GPU has fallen off the bus".
EXPORT nvmlDeviceGetHandleByUUID(const char* uuid, Gpu** gpu) {
  if (!started) return UNINITIALIZED;
  for (int index = 0; index < gpu_count(); index++) {
    if (!strcasecmp(uuid, uuid_text(index).c_str())) return check(*gpu = machine().gpus + index);
    if (setting(index, LOST)) return GPU_IS_LOST;
  }
  return NOT_FOUND;
}

#define TEXT(name, feature, value)                             \
  EXPORT name(const Gpu* gpu, char* buffer, unsigned length) { \
    TRY(check(gpu, feature));                                  \
    return give(value, buffer, length);                        \
  }
#define NUMBER(name, Type, feature, value)  \
  EXPORT name(const Gpu* gpu, Type* found) { \
    TRY(check(gpu, feature));               \
    *found = value;                         \
    return SUCCESS;                         \
  }

TEXT(nvmlDeviceGetUUID, -1, uuid_text(index_of(gpu)))
TEXT(nvmlDeviceGetName, -1, gpu->name)
TEXT(nvmlDeviceGetSerial, SERIAL, gpu->serial)
TEXT(nvmlDeviceGetVbiosVersion, -1, gpu->vbios)
TEXT(nvmlDeviceGetBoardPartNumber, BOARD, gpu->part_number)
NUMBER(nvmlDeviceGetModuleId, unsigned, BOARD, gpu->settings[MODULE_ID])
NUMBER(nvmlDeviceGetArchitecture, unsigned, -1, gpu->settings[ARCHITECTURE])
NUMBER(nvmlDeviceGetVirtualizationMode, unsigned, -1, gpu->settings[VIRTUALIZATION_MODE])
NUMBER(nvmlDeviceGetComputeMode, unsigned, -1, gpu->settings[COMPUTE_MODE])
// Far above any real GPU's, so that no real device node is taken for a test GPU's.
NUMBER(nvmlDeviceGetMinorNumber, unsigned, -1, 200 + index_of(gpu))
NUMBER(nvmlDeviceGetBusType, unsigned, -1, 2)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, PCIE, gpu->settings[PCIE_MAX_GENERATION])
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, PCIE, gpu->settings[PCIE_MAX_WIDTH])
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, PCIE, gpu->settings[PCIE_WIDTH])
// An idle GPU saves power.
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, PCIE, pids_on(gpu).empty() ? 1 : gpu->settings[PCIE_GENERATION])
NUMBER(nvmlDeviceGetCurrentClocksEventReasons, u64, SENSORS, gpu->settings[THROTTLE])

EXPORT nvmlDeviceGetTemperature(const Gpu* gpu, unsigned, unsigned* celsius) {
  *celsius = gpu->settings[TEMPERATURE];
  return check(gpu, SENSORS);
}

EXPORT nvmlDeviceGetMigMode(const Gpu* gpu, unsigned* now, unsigned* pending) {
  TRY(check(gpu, MIG_MODE));
  *now = *pending = gpu->settings[MIG];
  return SUCCESS;
}

struct PciInfo {
  char legacy_address[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char address[32];
};

static int describe(const Gpu* gpu, PciInfo* info) {
  *info = {};
  unsigned domain = info->domain = gpu->settings[DOMAIN], bus = info->bus = gpu->settings[BUS];
  unsigned device = info->device = gpu->settings[PCI_DEVICE] & 0x1F;
  snprintf(info->legacy_address, sizeof info->legacy_address, "%04X:%02X:%02X.0", domain & 0xFFFF, bus & 0xFF, device);
  snprintf(info->address, sizeof info->address, "%08X:%02X:%02X.0", domain, bus & 0xFF, device);
  return SUCCESS;
}

EXPORT nvmlDeviceGetPciInfo_v3(const Gpu* gpu, PciInfo* info) {
  TRY(check(gpu));
  return describe(gpu, info);
}

struct Memory { u64 total, free, used; };

EXPORT nvmlDeviceGetMemoryInfo(const Gpu* gpu, Memory* memory) {
  TRY(check(gpu));
  MachineLock lock;
  u64 total = gpu->settings[MEMORY], used = memory_in_use(index_of(gpu));
  *memory = {total, total - used, used};
  return SUCCESS;
}

struct ProcessInfo { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };

static int list_processes(const Gpu* gpu, unsigned* count, char* found, size_t stride) {
  TRY(check(gpu, PROCESS_LIST));
  std::vector<int> pids = pids_on(gpu);
  unsigned room = *count;
  if ((*count = pids.size()) > room) return INSUFFICIENT_SIZE;
  for (size_t at = 0; at < pids.size(); at++)
    *(ProcessInfo*)(found + at * stride) = {(unsigned)pids[at], ~0ULL, ~0U, ~0U};
  return SUCCESS;
}

// The third version had a longer record from 535.43 to 535.86, and was left out of 535.98
// (XuehaiPan/nvitop, pull requests 79, 89 and 94).
static int release_of_535() {
  int release = INT32_MAX;
  sscanf(machine().driver, "535.%d", &release);
  return release;
}

EXPORT nvmlDeviceGetComputeRunningProcesses_v2(const Gpu* gpu, unsigned* count, char* found) {
  return list_processes(gpu, count, found, sizeof(ProcessInfo));
}

EXPORT nvmlDeviceGetComputeRunningProcesses_v3(const Gpu* gpu, unsigned* count, char* found) {
  if (release_of_535() == 98) return FUNCTION_NOT_FOUND;
  return list_processes(gpu, count, found, sizeof(ProcessInfo) + sizeof(u64) * (release_of_535() < 98));
}

// Only the server is listed above. Its clients would be listed here.
EXPORT nvmlDeviceGetMPSComputeRunningProcesses_v2(const Gpu* gpu, unsigned* count, ProcessInfo*) {
  *count = 0;
  return check(gpu, PROCESS_LIST);
}

EXPORT nvmlDeviceGetMPSComputeRunningProcesses_v3(const Gpu* gpu, unsigned* count, ProcessInfo* found) {
  return release_of_535() == 98 ? FUNCTION_NOT_FOUND : nvmlDeviceGetMPSComputeRunningProcesses_v2(gpu, count, found);
}

EXPORT nvmlSystemGetProcessName(unsigned pid, char* name, unsigned length) {
  for (int gpu = 0; gpu < gpu_count(); gpu++)
    if (pid && setting(gpu, MPS_SERVER) == pid) return give("nvidia-cuda-mps-server", name, length);
  return NOT_FOUND;
}

#include "nvml_links.h"

static i64 ecc_errors(const Gpu* gpu, bool uncorrected, bool aggregate) {
  i64 earlier = gpu->settings[uncorrected ? ECC_UNCORRECTED_BEFORE_BOOT : ECC_CORRECTED_BEFORE_BOOT];
  return gpu->settings[uncorrected ? ECC_UNCORRECTED : ECC_CORRECTED] + aggregate * earlier;
}

EXPORT nvmlDeviceGetTotalEccErrors(const Gpu* gpu, unsigned uncorrected, unsigned aggregate, u64* count) {
  TRY(check(gpu, ECC));
  *count = ecc_errors(gpu, uncorrected, aggregate);
  return SUCCESS;
}

static int read_field(const Gpu* gpu, unsigned field, unsigned link, u64& value) {
  const i64* settings = gpu->settings;
  if (driver_is_before(545) && field >= 197) return INVALID_ARGUMENT;  // NVML_FI_MAX in CUDA 12.2.
  bool remaps = settings[ARCHITECTURE] >= AMPERE;  // Older GPUs retire pages instead.
  if (field >= 142 && field <= 145 && !remaps) return NOT_SUPPORTED;
  switch (field) {
    case 31: value = settings[RETIREMENT_PENDING]; return remaps ? NOT_SUPPORTED : check(gpu, ECC);
    case 3: case 4: case 5: case 6:
      value = ecc_errors(gpu, field % 2 == 0, field > 4);
      return check(gpu, ECC);
    case 142: case 143: value = 0; return check(gpu, ECC);  // Remapped rows.
    case 144: value = settings[REMAP_PENDING]; return check(gpu, ECC);
    case 145: value = settings[REMAP_FAILED]; return check(gpu, ECC);
    case 94: value = settings[PCIE_REPLAYS]; return check(gpu, PCIE);
    case 230: value = settings[RECOVERY_ACTION]; return driver_is_before(565) ? NOT_SUPPORTED : check(gpu, RECOVERY);
    case 170 ... 172: case 231 ... 234: return read_c2c_field(gpu, field, link, value);
  }
  return read_nvlink_field(gpu, field, link, value);
}

struct FieldValue { unsigned field, scope; i64 timestamp, latency; int type, result; u64 value; };

EXPORT nvmlDeviceGetFieldValues(const Gpu* gpu, int count, FieldValue* values) {
  constexpr int UNSIGNED_LONG_LONG = 3;
  TRY(check(gpu));
  for (FieldValue* each = values; each < values + count; each++) {
    each->type = UNSIGNED_LONG_LONG;
    each->result = read_field(gpu, each->field, each->scope, each->value);
  }
  return SUCCESS;
}

constexpr u64 XID_EVENT = 8;
struct Watch { const Gpu* gpu; i64 seen; };
struct EventData { const Gpu* gpu; u64 type, data; unsigned gpu_instance, compute_instance; };
using EventSet = std::vector<Watch>;

EXPORT nvmlEventSetCreate(EventSet** set) { return started ? (*set = new EventSet, SUCCESS) : UNINITIALIZED; }
EXPORT nvmlEventSetFree(EventSet* set) { return delete set, SUCCESS; }

EXPORT nvmlDeviceRegisterEvents(const Gpu* gpu, u64 types, EventSet* set) {
  TRY(check(gpu, EVENTS));
  if (types & XID_EVENT) set->push_back({gpu, gpu->settings[XIDS_RAISED]});
  return SUCCESS;
}

EXPORT nvmlEventSetWait_v2(EventSet* set, EventData* event, unsigned milliseconds) {
  for (i64 until = monotonic_ns() + milliseconds * 1000000LL;; usleep(1000)) {
    for (Watch& watch : *set) {
      if (watch.seen == __atomic_load_n(&watch.gpu->settings[XIDS_RAISED], __ATOMIC_ACQUIRE)) continue;
      *event = {watch.gpu, XID_EVENT, (u64)watch.gpu->xids[watch.seen++ % XIDS], ~0U, ~0U};
      return SUCCESS;
    }
    if (monotonic_ns() >= until) return TIMEOUT;
  }
}
