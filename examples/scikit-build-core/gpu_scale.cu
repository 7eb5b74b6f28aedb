#include <Python.h>
#include <nccl.h>

__global__ void scale_kernel(float *values, Py_ssize_t count, float factor) {
  Py_ssize_t index = Py_ssize_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= factor;
}

static PyObject *scale(PyObject *, PyObject *args) {
  unsigned long long address;
  Py_ssize_t count;
  float factor;
  if (!PyArg_ParseTuple(args, "Knf", &address, &count, &factor)) return nullptr;
  if (count > 0) scale_kernel<<<(count + 255) / 256, 256>>>(reinterpret_cast<float *>(address), count, factor);
  if (cudaError_t error = cudaGetLastError()) return PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(error));
  Py_RETURN_NONE;
}

static PyObject *nccl_version(PyObject *, PyObject *) {
  int version = 0;
  ncclGetVersion(&version);
  return PyLong_FromLong(version);
}

static PyMethodDef methods[] = {
    {"scale", scale, METH_VARARGS, "scale(address, count, factor): multiply floats in GPU memory."},
    {"nccl_version", nccl_version, METH_NOARGS, "Return the version of the NCCL that is loaded."},
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "gpu_scale", nullptr, 0, methods};

PyMODINIT_FUNC PyInit_gpu_scale() { return PyModuleDef_Init(&module); }
