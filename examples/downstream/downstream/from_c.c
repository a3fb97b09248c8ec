/* The same steps from plain C. This file compiles as C++ too. */
#include <accelrt.h>

static PyObject *read_blocks(PyObject *module, PyObject *arguments) {
    PyObject *file_object, *array;
    long long block;
    int64_t done = 0, count = 0;
    accelrt_span_t span;
    if (!PyArg_ParseTuple(arguments, "OOL", &file_object, &array, &block)) return NULL;
    accelrt_file_t file = accelrt_file_from(file_object);
    if (file == NULL || accelrt_span_from(array, &span, 1) < 0) return NULL;

    Py_BEGIN_ALLOW_THREADS
    do {
        done += count;
        int64_t left = span.nbytes - done;
        count = accelrt_file_read(file, (char *)span.ptr + done, left < block ? left : block, done, span.device);
    } while (count > 0);
    Py_END_ALLOW_THREADS

    accelrt_span_release(&span);
    return accelrt_check(count) < 0 ? NULL : PyLong_FromLongLong(done);
}

static PyMethodDef methods[] = {
    {"read_blocks", read_blocks, METH_VARARGS,
     "Fill an idle array from a file, a block at a time; return the byte count."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "from_c", NULL, -1, methods, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit_from_c(void) { return accelrt_import() < 0 ? NULL : PyModule_Create(&definition); }
