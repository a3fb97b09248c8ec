from accelrt.cuda._event cimport Event
from accelrt.cuda._stream cimport Stream
from accelrt.plan._step cimport Step


cdef Step record_step(Event event, Stream stream)
cdef Step wait_step(Stream stream, Event event)
cdef Step synchronize_step(object awaited)
cdef list with_guards(list steps)
