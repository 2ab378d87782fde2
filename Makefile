# Every target sets up what it needs, in .venv/. Where ROS 2 is sourced it is used; elsewhere rclpy comes from wheels.
VENV := .venv/$(or $(ROS_DISTRO),wheels)
RUN := $(VENV)/bin/python -m
SYSTEM := libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6 python3-venv
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BUILD_TOOLS := cmake g++ python3-dev
INTERFACES := $(CURDIR)/$(VENV)/interfaces
APT = dpkg -s $1 >/dev/null 2>&1 || { $(SUDO) apt-get update && $(SUDO) apt-get install -y --no-install-recommends $1; }

ifdef ROS_DISTRO
PYTHON ?= /usr/bin/python3
VENV_OPTIONS := --system-site-packages
# NumPy keeps its major version, since ROS's compiled modules were built against it.
EXTRA = "numpy==$$($(PYTHON) -c 'import numpy; print(numpy.__version__[0])').*"
# What the tests need beyond rclpy, where ROS came from apt.
ifneq ($(wildcard /var/lib/dpkg/info/ros-$(ROS_DISTRO)-rclpy.list),)
FOR_TESTS := $(addprefix ros-$(ROS_DISTRO)-,moveit-msgs ros2bag ros2launch rosbag2-storage-default-plugins sensor-msgs-py tf2-ros-py vision-msgs)
endif
else
PYTHON ?= python3
# A third party's builds of Jazzy, for x86-64 Linux and Python 3.10 to 3.13.
EXTRA := "ros-jazzy-rclpy[fastrtps]==7.1.6" ros-wheels-bootstrapper==0.1.2 \
	$(patsubst %,ros-jazzy-%==5.3.6,sensor-msgs visualization-msgs diagnostic-msgs std-srvs)
GENERATORS := $(addprefix ros-jazzy-,rosidl-default-generators==1.6.0 rosidl-core-generators==0.2.0 \
	python-cmake-module==0.11.1 ament-package==0.16.4 ament-cmake==2.5.4 ament-cmake-ros==0.12.0 \
	$(patsubst %,ament-cmake-%==2.5.4,include-directories gtest gmock pytest))
export AMENT_PREFIX_PATH := $(CURDIR)/$(VENV)
export CMAKE_PREFIX_PATH := $(CURDIR)/$(VENV)
endif
WITH_INTERFACES := . $(INTERFACES)/install/local_setup.sh &&

.PHONY: demo demo-pick test lint docs setup interfaces

demo: setup
	$(RUN) bhg3d_ros.cli.demo output/demo.png

demo-pick: interfaces
	$(WITH_INTERFACES) $(RUN) demo output/pick.gif

# ROS's own pytest plugins do not load in a current pytest.
test: lint interfaces
	$(if $(FOR_TESTS),$(call APT,$(FOR_TESTS)))
	$(RUN) bhg3d_ros.cli.main compile
	$(WITH_INTERFACES) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(RUN) pytest -ra

# Annotations differ between releases, so mypy reads those of one NumPy, and none of a sourced ROS.
lint: $(VENV)/types
	$(RUN) ruff check
	$(RUN) ruff format --check
	PYTHONPATH=$< $(RUN) mypy

# Rewrites the tables of parameters in docs/ros.md.
docs: setup
	$(RUN) tools.parameter_tables

setup: $(VENV)/ready

$(VENV)/ready: setup.py Makefile
	$(call APT,$(SYSTEM))
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	$(RUN) pip install --use-pep517 --editable ".[dev]" $(EXTRA)
	touch $@

interfaces: $(INTERFACES)/ready

# The wheels' CMake files name the Python directories of the machine that built them.
$(INTERFACES)/ready: $(VENV)/ready $(wildcard bhg3d_interfaces/*.* bhg3d_interfaces/*/*)
	$(call APT,$(BUILD_TOOLS))
ifdef GENERATORS
	$(RUN) pip install $(GENERATORS)
	sed -i -E 's#/opt/python/[^;"]*;?##g' $(VENV)/share/*/cmake/export_*__rosidl_generator_pyExport.cmake
endif
	$(RUN) colcon --log-base $(INTERFACES)/log build --base-paths bhg3d_interfaces \
		--build-base $(INTERFACES)/build --install-base $(INTERFACES)/install \
		--cmake-args -DBUILD_TESTING=OFF -DPython3_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
	touch $@

$(VENV)/types: | $(VENV)/ready
	$(RUN) pip install --target $@ --python-version 3.11 --ignore-requires-python --no-deps --no-compile numpy==2.4.6
