from . import datasets as datasets
from . import errors as errors
from . import get as get
from . import gp as gp
from . import io as io
from . import pl as pl
from . import pp as pp
from . import tl as tl
from ._tree.tree import Tree as Tree

__version__: str
