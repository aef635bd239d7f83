# Fine-tunes the face detector (§4.1, Eq. 1 to 4) on photos with boxes in CelebA's format.
# Use the result with: supgan faces extract SRC DST --detector experiments/finetune_face_detector/models/net_g_best.pth
name: finetune_face_detector
model_type: FaceDetectorModel
num_gpu: auto
manual_seed: 0

datasets:
  # CelebA's boxes describe its unaligned photos, and its partition file splits them.
  train:
    name: boxes
    type: FaceBoxDataset
    dataroot_gt: datasets/celeba/Img/img_celeba
    box_file: datasets/celeba/Anno/list_bbox_celeba.txt
    image_size: 320
    batch_size_per_gpu: 16
    num_worker_per_gpu: 6
  val:
    name: boxes_val
    type: FaceBoxDataset
    dataroot_gt: datasets/celeba/Img/img_celeba
    box_file: datasets/celeba/Anno/list_bbox_celeba.txt
    limit: 500

network_g:
  type: RetinaFaceDetector
  backbone: mobile0.25

path:
  pretrain_network_g: ~  # facexlib's release, downloaded once

train:
  total_iter: 4000
  ema_decay: 0.99
  warmup_iter: 100
  optim_g: {type: Adam, lr: 1.0e-4}
  detection_opt:
    type: FaceDetectionLoss
    delta: 1.0  # Eq. 2
    alpha: 0.25  # Eq. 4
    gamma: 2.0
  landmark_weight: 1.0

val:
  val_freq: 500

logger:
  print_freq: 100
  save_checkpoint_freq: 1000
