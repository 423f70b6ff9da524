func.func @layer(%x: !torch.vtensor<[2,12,40],f16>, %w: !torch.vtensor<[56,40],f16>, %b: !torch.vtensor<[56],f16>) -> !torch.vtensor<[2,12,56],f16> {
  %y = torch.aten.linear %x, %w, %b : !torch.vtensor<[2,12,40],f16>, !torch.vtensor<[56,40],f16>, !torch.vtensor<[56],f16> -> !torch.vtensor<[2,12,56],f16>
  %s = torch.constant.str "none"
  %r = torch.aten.gelu %y, %s : !torch.vtensor<[2,12,56],f16>, !torch.str -> !torch.vtensor<[2,12,56],f16>
  return %r : !torch.vtensor<[2,12,56],f16>
}
