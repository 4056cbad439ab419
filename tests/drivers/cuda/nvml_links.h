// The test NVML's NVLinks, C2C links, fabric and peer access. The numbers are those of nvml.h.
#pragma once

enum LinkState { INACTIVE, ACTIVE, ASLEEP, TRAFFIC_DISABLED };

// FAR_ENDS, if it is set, has a byte for each link: 1 more than its far GPU's index, or 0 for none.
static int wired_to(const Gpu* gpu, unsigned link) { return (gpu->settings[FAR_ENDS] >> 8 * link & 0xFF) - 1; }

// The last links are down, those before them carry no traffic, and the first ones sleep.
static LinkState link_state(const Gpu* gpu, unsigned link) {
  i64 trained = gpu->settings[NVLINKS] - gpu->settings[NVLINKS_DOWN];
  if (link >= trained || (gpu->settings[FAR_ENDS] && wired_to(gpu, link) < 0)) return INACTIVE;
  if (link >= trained - gpu->settings[NVLINKS_TRAFFIC_DISABLED]) return TRAFFIC_DISABLED;
  return link < gpu->settings[NVLINKS_ASLEEP] ? ASLEEP : ACTIVE;
}

// A GPU with no link up answers as one that has none.
static int check_link(const Gpu* gpu, unsigned link) {
  TRY(check(gpu, NVLINK));
  if (!gpu->settings[FAR_ENDS] && link_state(gpu, 0) == INACTIVE) return NOT_SUPPORTED;
  return link < gpu->settings[NVLINKS] ? SUCCESS : INVALID_ARGUMENT;
}

// Nothing is known of the far end of a link that is down.
static int check_trained(const Gpu* gpu, unsigned link) {
  TRY(check_link(gpu, link));
  return link_state(gpu, link) == INACTIVE ? NOT_SUPPORTED : SUCCESS;
}

// A mesh deals its links to the other GPUs in turn.
static const Gpu* far_gpu(const Gpu* gpu, unsigned link) {
  if (gpu->settings[FAR_ENDS]) return machine().gpus + wired_to(gpu, link);
  int own = index_of(gpu);
  return machine().gpus + (gpu->settings[MESHED] ? (own + 1 + link % (gpu_count() - 1)) % gpu_count() : gpu->settings[BRIDGED_TO]);
}

EXPORT nvmlDeviceGetNvLinkState(const Gpu* gpu, unsigned link, unsigned* active) {
  TRY(check_link(gpu, link));
  *active = link_state(gpu, link) != INACTIVE;
  return SUCCESS;
}

EXPORT nvmlDeviceGetNvLinkRemoteDeviceType(const Gpu* gpu, unsigned link, unsigned* type) {
  TRY(check_trained(gpu, link));
  *type = gpu->settings[SWITCHED] ? 2 : 0;
  return SUCCESS;
}

EXPORT nvmlDeviceGetNvLinkRemotePciInfo_v2(const Gpu* gpu, unsigned link, PciInfo* info) {
  TRY(check_trained(gpu, link));
  return gpu->settings[SWITCHED] ? NOT_SUPPORTED : describe(far_gpu(gpu, link), info);
}

// Blackwell has counters of its own in place of the older ones. All errors are on link 0.
static int link_counter(const Gpu* gpu, unsigned link, bool blackwells, i64 count, u64& value) {
  TRY(check_link(gpu, link));
  value = link ? 0 : count;
  return blackwells == (gpu->settings[ARCHITECTURE] >= BLACKWELL) ? SUCCESS : NOT_SUPPORTED;
}

EXPORT nvmlDeviceGetNvLinkErrorCounter(const Gpu* gpu, unsigned link, unsigned counter, u64* value) {
  const i64* settings = gpu->settings;
  const i64 counts[] = {settings[NVLINK_REPLAYS], settings[NVLINK_RECOVERIES], settings[NVLINK_ERRORS], 0, 0};
  return counter < 5 ? link_counter(gpu, link, false, counts[counter], *value) : INVALID_ARGUMENT;
}

static int read_nvlink_field(const Gpu* gpu, unsigned field, unsigned link, u64& value) {
  const i64* settings = gpu->settings;
  if (field >= 161 && settings[ARCHITECTURE] <= VOLTA) return NOT_SUPPORTED;
  auto total = [&](i64 count) {
    return settings[ARCHITECTURE] > AMPERE ? NOT_SUPPORTED : link_counter(gpu, 0, false, count, value);
  };
  switch (field) {
    case 91: value = settings[NVLINKS]; return check(gpu, NVLINK);
    case 90: value = settings[NVLINK_MEGABYTES]; return check_link(gpu, 0);
    case 164: value = settings[NVLINK_MEGABYTES]; return check_trained(gpu, link);
    case 165: value = link_state(gpu, link); return check_link(gpu, link);
    case 38: return total(settings[NVLINK_ERRORS]);
    case 45: return total(0);
    case 52: return total(settings[NVLINK_REPLAYS]);
    case 59: return total(settings[NVLINK_RECOVERIES]);
    case 161: return link_counter(gpu, link, false, settings[NVLINK_REPLAYS], value);
    case 162: return link_counter(gpu, link, false, settings[NVLINK_RECOVERIES], value);
    case 163: return link_counter(gpu, link, false, settings[NVLINK_ERRORS], value);
    case 208: return link_counter(gpu, link, true, settings[NVLINK_ERRORS], value);
    case 213: case 215: return link_counter(gpu, link, true, settings[NVLINK_RECOVERIES], value);
    case 221: return link_counter(gpu, link, true, settings[NVLINK_SYMBOL_ERRORS], value);
    case 206: case 207: case 209 ... 212: case 214: case 219: return link_counter(gpu, link, true, 0, value);
  }
  return NOT_SUPPORTED;
}

// `nvidia-smi c2c -s` shows 44.712 GB/s for each link on GH200 and on GB200.
static int read_c2c_field(const Gpu* gpu, unsigned field, unsigned link, u64& value) {
  const i64* settings = gpu->settings;
  if (!settings[C2C_LINKS]) return NOT_SUPPORTED;
  if (field == 170) return value = settings[C2C_LINKS], SUCCESS;
  if (link >= settings[C2C_LINKS]) return INVALID_ARGUMENT;
  bool up = link < settings[C2C_LINKS] - settings[C2C_LINKS_DOWN];
  switch (field) {
    case 171: value = up; break;
    case 172: value = 44712; return up ? SUCCESS : NOT_SUPPORTED;
    case 231: value = link ? 0 : settings[C2C_ERRORS]; break;
    case 232: value = link ? 0 : settings[C2C_REPLAYS]; break;
    case 233: value = link ? 0 : settings[C2C_BACK_TO_BACK_REPLAYS]; break;
    default: value = 0;  // At full power.
  }
  return SUCCESS;
}

EXPORT nvmlDeviceGetC2cModeInfoV(const Gpu* gpu, unsigned* enabled) {
  TRY(check(gpu));
  *enabled = 1;
  return gpu->settings[C2C_LINKS] ? SUCCESS : NOT_SUPPORTED;
}

struct Fabric { unsigned char cluster[16]; int status; unsigned clique; unsigned char state; };
struct VersionedFabric { unsigned version; Fabric fabric; unsigned health_mask; unsigned char health_summary; };

// Hopper and later answer even without a switch, with the state 0. An HGX board's cluster is all 0.
EXPORT nvmlDeviceGetGpuFabricInfo(const Gpu* gpu, Fabric* info) {
  TRY(check(gpu, FABRIC));
  const i64* settings = gpu->settings;
  if (settings[ARCHITECTURE] < HOPPER) return NOT_SUPPORTED;
  *info = {{}, (int)settings[FABRIC_STATUS], (unsigned)settings[FABRIC_CLIQUE], (unsigned char)settings[FABRIC_STATE]};
  memcpy(info->cluster, &settings[FABRIC_CLUSTER], sizeof(i64));
  return SUCCESS;
}

EXPORT nvmlDeviceGetGpuFabricInfoV(const Gpu* gpu, VersionedFabric* info) {
  if (driver_is_before(550)) return FUNCTION_NOT_FOUND;
  bool third = info->version == 0x03000028 && !driver_is_before(580);
  if (!third && info->version != 0x02000024) return ARGUMENT_VERSION_MISMATCH;
  TRY(nvmlDeviceGetGpuFabricInfo(gpu, &info->fabric));
  info->health_mask = gpu->settings[FABRIC_HEALTH_MASK];
  if (third) info->health_summary = gpu->settings[FABRIC_HEALTH_SUMMARY];
  return SUCCESS;
}

// A path's NO_PEER_ACCESS is the status itself: 1 blames the chipset, 2 the GPU, 3 the topology.
EXPORT nvmlDeviceGetP2PStatus(const Gpu* gpu, const Gpu* peer, unsigned capability, unsigned* status) {
  constexpr unsigned OVER_NVLINK = 2, ATOMICS = 3, UNKNOWN_CAPABILITY = 5, STATUS_NOT_SUPPORTED = 5;
  TRY(check(gpu, P2P));
  TRY(check(peer));
  if (capability >= UNKNOWN_CAPABILITY) return INVALID_ARGUMENT;
  bool linked = !check_link(gpu, 0) && !check_link(peer, 0) &&
                (gpu->settings[SWITCHED] || gpu->settings[MESHED] || far_gpu(gpu, 0) == peer);
  *status = machine().paths[index_of(gpu)][index_of(peer)][NO_PEER_ACCESS];
  if (!*status && !linked && (capability == OVER_NVLINK || capability == ATOMICS)) *status = STATUS_NOT_SUPPORTED;
  return SUCCESS;
}
