from tests.support.dataset_files import write_dataset as write_dataset
