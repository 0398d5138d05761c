from edgeplant.data.writers.prelabels import FORMATS as FORMATS
from edgeplant.data.writers.prelabels import save_labels as save_labels
