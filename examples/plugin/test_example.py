from fedtutor.testing import ModelSuite, StrategySuite


class TestPfa(ModelSuite):
    model = "pfa"


class TestFedClip(StrategySuite):
    strategy = "fedclip"
