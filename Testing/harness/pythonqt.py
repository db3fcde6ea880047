"""PySide6 objects behind PythonQt's conventions. Where in doubt this is the stricter of the two.

Properties are attributes, enums are ints, lists come back as tuples, signals are named by their signature,
and unknown attributes, keyword arguments, numpy values and paths are errors.
"""

import enum
import inspect
import types
from pathlib import PurePath

import numpy as np
import shiboken6
from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets


class EnumValue(int):
    def __new__(cls, member):
        value = super().__new__(cls, member.value)
        value.member = member
        return value

    def __or__(self, other):
        return EnumValue(self.member | unwrap(other))

    def __and__(self, other):
        return EnumValue(self.member & unwrap(other))

    def __invert__(self):
        return EnumValue(~self.member)


def wrap(value):
    if isinstance(value, enum.Enum):
        return EnumValue(value)
    if isinstance(value, shiboken6.Shiboken.Object):
        return Instance(value)
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    return value


def unwrap(value):
    if isinstance(value, Instance | Class):
        return object.__getattribute__(value, "_raw")
    if isinstance(value, EnumValue):
        return value.member
    if isinstance(value, list | tuple):
        return [unwrap(each) for each in value]
    if isinstance(value, PurePath | np.ndarray | np.integer | np.bool_ | np.float32):
        raise TypeError(f"PythonQt cannot be relied on to convert a {type(value).__name__}")
    return value


def _member(owner, name):
    member = getattr(owner, name)
    if isinstance(member, QtCore.Signal | QtCore.SignalInstance):
        raise AttributeError(f'name the signal by its signature: connect("{name}(...)", slot)')
    if callable(member) and not isinstance(member, enum.Enum):
        return lambda *arguments: wrap(member(*map(unwrap, arguments)))
    return wrap(member)


def _argument_count(slot):
    """PythonQt drops the arguments that a plain function or method has no room for, and passes all to the rest."""
    if not isinstance(slot, types.FunctionType | types.MethodType):
        return None
    code = slot.__code__
    return None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - inspect.ismethod(slot)


class Instance:
    __slots__ = ("_raw",)

    def __init__(self, raw):
        object.__setattr__(self, "_raw", raw)

    def _property(self, name):
        name = "objectName" if name == "name" else name
        if isinstance(self._raw, QtCore.QObject) and self._raw.metaObject().indexOfProperty(name) >= 0:
            return name
        return None

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if known := self._property(name):
            return wrap(self._raw.property(known))
        return _member(self._raw, name)

    def __setattr__(self, name, value):
        known = self._property(name)
        if not known or not self._raw.setProperty(known, unwrap(value)):
            raise AttributeError(f"{type(self._raw).__name__} has no writable property {name!r} that takes {value!r}")

    def __eq__(self, other):
        return self._raw == unwrap(other)

    def __hash__(self):
        return id(self._raw)

    def className(self):
        return self._raw.metaObject().className()

    def connect(self, signature, slot):
        signature = QtCore.QMetaObject.normalizedSignature(signature).data().decode()
        count = _argument_count(slot)

        def call(*arguments):
            slot(*map(wrap, arguments[:count]))

        if signature in getattr(self._raw, "node_signals", {}):
            self._raw.node_signals[signature].append(call)
        elif self._raw.metaObject().indexOfSignal(signature) < 0:
            raise ValueError(f"{self.className()} has no signal {signature}")
        else:
            QtCore.QObject.connect(self._raw, QtCore.SIGNAL(signature), call)
        return True


class Class:
    __slots__ = ("_raw",)

    def __init__(self, raw):
        self._raw = raw

    def __call__(self, *arguments):
        return wrap(self._raw(*map(unwrap, arguments)))

    def __getattr__(self, name):
        if isinstance(getattr(self._raw, name), enum.EnumMeta):
            raise AttributeError(f"write the value without its enum's name, {name}")
        return _member(self._raw, name)

    def __instancecheck__(self, instance):
        return isinstance(unwrap(instance), self._raw)

    def __or__(self, other):
        return object  # only annotations do this

    def __mro_entries__(self, bases):
        raise TypeError("hold a Qt object rather than derive from it: PythonQt's subclasses differ from PySide's")


def module_of(name, classes):
    module = types.ModuleType(name)
    vars(module).update({class_name: Class(each) for class_name, each in classes.items()})
    return module


def qt_module(replacements):
    """The `qt` module. It has no Signal and nothing that starts a thread."""
    classes = {
        name: getattr(source, name)
        for source in (QtCore, QtGui, QtWidgets, QtUiTools)
        for name in dir(source)
        if name.startswith("Q") and "Thread" not in name
    }
    return module_of("qt", classes | replacements)
