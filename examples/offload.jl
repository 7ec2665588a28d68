# Sends Julia's BLAS and LAPACK calls through gemmd: kctl exec -- julia --load offload.jl PROGRAM
# Julia looks its routines up in OpenBLAS itself, so preloading the shim is not enough.
using Libdl, LinearAlgebra

let shim = dlopen(only(filter(endswith("/libgemmd_blas.so"), dllist())))
    for name in BLAS.get_config().exported_symbols
        routine = dlsym(shim, name * "64_"; throw_error = false)
        isnothing(routine) || BLAS.lbt_set_forward(name, routine, :ilp64)
    end
end
