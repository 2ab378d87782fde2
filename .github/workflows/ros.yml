name: ROS 2

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, lyrical]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: ros:${{ matrix.distro }}-ros-base
      # The tests run many DDS participants at once, and Docker's default shared memory is 64 MB in all.
      options: --shm-size 4g
    defaults:
      run:
        shell: bash
    env:
      DEBIAN_FRONTEND: noninteractive
    steps:
      - uses: actions/checkout@v5
      - name: Install the dependencies in package.xml
        # The image's packages may be older than those added here, and ROS keeps no ABI between syncs.
        run: |
          apt-get update
          apt-get upgrade -y
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install -y --from-paths . --ignore-src --rosdistro "$ROS_DISTRO"
      - name: Test
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          make test
