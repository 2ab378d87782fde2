// Runs PCL's part segmenters as baselines. Serves requests from standard input until it closes.
//
// Request: int32 method, int32 point_count, float32 voxel_size, then point_count x (x y z nx ny nz) float32.
// Reply: float64 seconds, then point_count x int32 labels; 0 is no label.
#include <pcl/common/io.h>
#include <pcl/filters/extract_indices.h>
#include <pcl/filters/passthrough.h>
#include <pcl/filters/voxel_grid.h>
#include <pcl/segmentation/cpc_segmentation.h>
#include <pcl/segmentation/extract_clusters.h>
#include <pcl/segmentation/sac_segmentation.h>
#include <pcl/segmentation/supervoxel_clustering.h>

#include <chrono>
#include <cstdio>

using Point = pcl::PointXYZRGBA;
using Cloud = pcl::PointCloud<Point>;
using Normals = pcl::PointCloud<pcl::Normal>;
using Labels = pcl::PointCloud<pcl::PointXYZL>;
enum Method { CPC, LCCP, TABLETOP };

template <typename Segmenter>
Labels::Ptr run_segmenter(Segmenter& segmenter, Cloud::Ptr cloud, Normals::Ptr normals, float voxel_size) {
  const float seed_spacing = 2.5f * voxel_size;
  pcl::SupervoxelClustering<Point> clustering(voxel_size, seed_spacing);
  clustering.setUseSingleCameraTransform(false);
  clustering.setInputCloud(cloud);
  if (normals) clustering.setNormalCloud(normals);
  clustering.setColorImportance(0);
  clustering.setSpatialImportance(1);
  clustering.setNormalImportance(4);
  std::map<std::uint32_t, pcl::Supervoxel<Point>::Ptr> supervoxels;
  std::multimap<std::uint32_t, std::uint32_t> adjacency;
  clustering.extract(supervoxels);
  clustering.getSupervoxelAdjacency(adjacency);
  segmenter.setConcavityToleranceThreshold(5);
  segmenter.setSmoothnessCheck(true, voxel_size, seed_spacing, 1);
  segmenter.setMinSegmentSize(5);
  segmenter.setInputSupervoxels(supervoxels, adjacency);
  segmenter.segment();
  auto labels = clustering.getLabeledCloud();
  segmenter.relabelCloud(*labels);
  return labels;
}

Labels::Ptr segment_parts(Method method, Cloud::Ptr cloud, Normals::Ptr normals, float voxel_size) {
  if (method == LCCP) {
    pcl::LCCPSegmentation<Point> lccp;
    lccp.setKFactor(1);
    lccp.setSanityCheck(true);
    return run_segmenter(lccp, cloud, normals, voxel_size);
  }
  pcl::CPCSegmentation<Point> cpc;
  cpc.setCutting(25, 200, 0.1f, true, true, true);
  cpc.setRANSACIterations(1000);
  return run_segmenter(cpc, cloud, normals, voxel_size);
}

Cloud::Ptr downsample_cloud(Cloud::Ptr cloud, float size) {
  pcl::VoxelGrid<Point> grid;
  grid.setInputCloud(cloud);
  grid.setLeafSize(size, size, size);
  Cloud::Ptr result(new Cloud);
  grid.filter(*result);
  return result;
}

// Crops, downsamples, removes the plane, clusters, and runs CPC on each cluster. It is only timed: no labels.
void run_tabletop_pipeline(Cloud::Ptr frame) {
  Cloud::Ptr cropped(new Cloud), above_support(new Cloud);
  pcl::PassThrough<Point> pass;
  pass.setInputCloud(frame);
  pass.setFilterFieldName("z");
  pass.setFilterLimits(0.1f, 1.5f);
  pass.filter(*cropped);
  auto voxels = downsample_cloud(cropped, 0.005f);
  pcl::SACSegmentation<Point> ransac;
  pcl::PointIndices::Ptr support(new pcl::PointIndices);
  pcl::ModelCoefficients plane;
  ransac.setModelType(pcl::SACMODEL_PLANE);
  ransac.setMethodType(pcl::SAC_RANSAC);
  ransac.setDistanceThreshold(0.01);
  ransac.setMaxIterations(100);
  ransac.setInputCloud(voxels);
  ransac.segment(*support, plane);
  pcl::ExtractIndices<Point> extract;
  extract.setInputCloud(voxels);
  extract.setIndices(support);
  extract.setNegative(true);
  extract.filter(*above_support);
  std::vector<pcl::PointIndices> clusters;
  pcl::EuclideanClusterExtraction<Point> clustering;
  clustering.setClusterTolerance(0.02);
  clustering.setMinClusterSize(50);
  clustering.setInputCloud(above_support);
  clustering.extract(clusters);
  for (const auto& cluster : clusters) {
    Cloud::Ptr object(new Cloud(*above_support, cluster.indices));
    segment_parts(CPC, downsample_cloud(object, 0.004f), nullptr, 0.004f);
  }
}

int main() {
  pcl::console::setVerbosityLevel(pcl::console::L_ALWAYS);
  struct { Method method; std::int32_t point_count; float voxel_size; } request;
  while (std::fread(&request, sizeof request, 1, stdin) == 1) {
    std::vector<std::array<float, 6>> rows(request.point_count);
    if (std::fread(rows.data(), sizeof rows[0], rows.size(), stdin) != rows.size()) return 1;
    Cloud::Ptr cloud(new Cloud(request.point_count, 1));
    Normals::Ptr normals(new Normals(request.point_count, 1));
    for (int i = 0; i < request.point_count; ++i) {
      (*cloud)[i].getVector3fMap() << rows[i][0], rows[i][1], rows[i][2];
      (*normals)[i].getNormalVector3fMap() << rows[i][3], rows[i][4], rows[i][5];
    }
    cloud->is_dense = request.method != TABLETOP;
    if (std::isnan(rows[0][3])) normals.reset();
    Labels::Ptr labelled(new Labels);
    const auto start = std::chrono::steady_clock::now();
    if (request.method == TABLETOP) run_tabletop_pipeline(cloud);
    else labelled = segment_parts(request.method, cloud, normals, request.voxel_size);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    std::vector<std::int32_t> labels(request.point_count);
    for (std::size_t i = 0; i < labelled->size(); ++i) labels[i] = (*labelled)[i].label;
    std::fwrite(&seconds, sizeof seconds, 1, stdout);
    std::fwrite(labels.data(), sizeof labels[0], labels.size(), stdout);
    std::fflush(stdout);
  }
}
