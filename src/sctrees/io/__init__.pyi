from ._annotations import read_annotations as read_annotations
from ._formats.bonsai import read_bonsai as read_bonsai
from ._formats.newick import read_newick as read_newick
from ._formats.sanity import read_sanity as read_sanity
from ._html import write_html as write_html
from ._mutations import read_mutations as read_mutations
from ._read import read as read
