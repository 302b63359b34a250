"""Runs before anything opens the driver. Being here, it also lets every test import `standin`."""

import os

os.environ["KERNELPACK_EMULATE"] = "a100,h100,t4"
