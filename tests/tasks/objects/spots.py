from tests.support.spots import write_spots as write_spots
