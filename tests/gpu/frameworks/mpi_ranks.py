import cupy
import numpy
from digest import print_digest
from mpi4py import MPI

world = MPI.COMM_WORLD
cupy.cuda.set_allocator(None)
random = numpy.random.default_rng(world.rank)
for rows in (256, 300, 256):
    x = cupy.asarray(random.standard_normal((rows, 512)))
    total = world.allreduce((x @ x.T).get())
    if world.rank == 0:
        print_digest(f"{rows} rows of {world.size} ranks", total)
