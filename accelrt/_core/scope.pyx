"""Clean-up that no interrupt can split.

Python runs signal handlers between any two of its own instructions: after a call has opened something and before that
is stored, or at the start of a `finally`. It runs none inside compiled code. So Python code has a scope make whatever
must be ended, and the scope ends it.
"""

cimport cython


@cython.final
cdef class Scope:
    """For one thread. What it holds is ended in the reverse of the order in which it was made."""

    cdef dict held  # by identity: how to end it, and the thing

    def __cinit__(self):
        self.held = {}

    def hold(self, end, make, /, *arguments, **options):
        """Return make(*arguments, **options), and later call `end` with it. Both must be compiled."""
        thing = make(*arguments, **options)
        self.held[id(thing)] = end, thing
        return thing

    def end(self, thing):
        """End it now, if it is still held."""
        if (entry := self.held.pop(id(thing), None)) is not None:
            entry[0](thing)

    def keep(self, thing):
        """Leave it to the caller."""
        self.held.pop(id(thing), None)

    cdef int close(self) except -1:
        failure = None
        while self.held:
            _, (end, thing) = self.held.popitem()
            try:
                end(thing)
            except BaseException as error:
                failure = failure or error
        if failure is not None:
            raise failure
        return 0

    def __del__(self):
        self.close()


def scoped(function, /, *arguments):
    """Call function(scope, *arguments), and end all that the scope then holds, whatever happens."""
    cdef Scope scope = Scope()
    try:
        result = function(scope, *arguments)  # Cython leaks what a `try` returns if its `finally` raises
    finally:
        scope.close()
    return result


def scoped_generator(function, /, *arguments):
    """As scoped, for a function that returns a generator. The scope lasts until that ends, or is closed or dropped."""
    cdef Scope scope = Scope()
    try:
        generator = within(scope, function(scope, *arguments))
    except BaseException:
        scope.close()
        raise
    next(generator)  # one that has not started would not close the scope
    return generator


def within(Scope scope, generator):
    try:
        yield
        yield from generator
    finally:
        scope.close()
