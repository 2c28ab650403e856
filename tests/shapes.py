"""Holds the numerical modules to the shapes and kinds of number in their annotations.

A function may be given NumPy's arrays or JAX's, so the class of an array is not checked.
"""

import functools
import inspect
import typing

import jaxtyping


@functools.cache
def _any_class(annotation):
    return annotation.dtype[typing.Any, annotation.dim_str]


def _check(name, value, annotation):
    for option in (annotation, *typing.get_args(annotation)):
        is_array = inspect.isclass(option) and issubclass(option, jaxtyping.AbstractArray)
        if is_array and hasattr(value, "shape"):
            if not isinstance(value, _any_class(option)):
                raise TypeError(f"{name} is {value.dtype}{list(value.shape)}, not {option}")
            return


def _check_result(value, annotation):
    if typing.get_origin(annotation) is tuple and ... not in typing.get_args(annotation):
        for part, expected in zip(value, typing.get_args(annotation), strict=True):
            _check_result(part, expected)
    else:
        _check("the result", value, annotation)


def checked(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapped(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _check(name, value, signature.parameters[name].annotation)
        result = function(*args, **kwargs)
        if signature.return_annotation not in (signature.empty, typing.Any):
            _check_result(result, signature.return_annotation)
        return result

    return wrapped
