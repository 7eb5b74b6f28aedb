"""Have Halide compile and run a pipeline on the CPU, under one of the autoschedulers that PyTorch uses."""

import halide as hl

x = hl.Var("x")
squares, sums = hl.Func("squares"), hl.Func("sums")
squares[x] = x * x
sums[x] = squares[x] + squares[x + 1]
sums.set_estimate(x, 0, 1024)
pipeline = hl.Pipeline(sums)
hl.load_plugin(f"{hl.install_dir()}/lib/libautoschedule_adams2019.so")
pipeline.apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams("Adams2019", {"parallelism": "2"}))
result = pipeline.realize([1024])
assert [result[i] for i in range(1024)] == [i * i + (i + 1) ** 2 for i in range(1024)]
