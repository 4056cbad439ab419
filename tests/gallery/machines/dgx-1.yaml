# NVIDIA DGX-1 with V100, on driver 535. Its NVLinks form a cube: each GPU reaches four others, by one link
# or by two, and has no peer access to the other three. The first PCIe switch and the links of the first
# GPUs are from the NCCL topology in NVIDIA/nccl, issue 671. The others repeat that shape. Rates are estimates.
model: Tesla V100-SXM2-32GB
architecture: volta
driver: 535.86.10
memory_mib: 32768
pcie: [3, 16]
nvlink: direct
nvlinks: 6
peer_access: nvlink
nvml: {unsupported: [mig_mode]}
rates: {host: 12, nvlink: 145, pcie: 10}
cards:
  rail: {hca: MT4115, board: MT_2180110032, device: 0x1013, firmware: 12.28.2006, rate: 100}
gpus:
  - {at: 00:02 03 04:0c 06, numa: 0, ports: [mlx5_0], far_ends: [1, 2, 3, 3, 4, 4]}
  - {at: 00:02 03 04:10 07, numa: 0, ports: [mlx5_0], far_ends: [0, 2, 2, 3, 5, 5]}
  - {at: 00:03 08 09:04 0a, numa: 0, ports: [mlx5_1], far_ends: [0, 1, 1, 3, 3, 6]}
  - {at: 00:03 08 09:08 0b, numa: 0, ports: [mlx5_1], far_ends: [0, 0, 1, 2, 2, 7]}
  - {at: 80:02 82 83:0c 85, numa: 1, ports: [mlx5_2], far_ends: [0, 0, 5, 6, 7, 7]}
  - {at: 80:02 82 83:10 86, numa: 1, ports: [mlx5_2], far_ends: [1, 1, 4, 6, 6, 7]}
  - {at: 80:03 87 88:04 89, numa: 1, ports: [mlx5_3], far_ends: [2, 4, 5, 5, 7, 7]}
  - {at: 80:03 87 88:08 8a, numa: 1, ports: [mlx5_3], far_ends: [3, 4, 4, 5, 6, 6]}
ports:
  - {name: mlx5_0, at: 00:02 03 04:08 05, numa: 0, card: rail}
  - {name: mlx5_1, at: 00:03 08 09:0c 0c, numa: 0, card: rail}
  - {name: mlx5_2, at: 80:02 82 83:08 84, numa: 1, card: rail}
  - {name: mlx5_3, at: 80:03 87 88:0c 8b, numa: 1, card: rail}
