// Reading a visitor's picture.

/**
 * The RGBA pixels of the square in the middle of a picture, on white.
 *
 * @param {File} file
 * @param {number} side
 * @returns {Promise<{ pixels: Uint8Array, isCropped: boolean }>}
 */
export async function middleOf(file, side) {
  const picture = await createImageBitmap(file);
  const context = new OffscreenCanvas(side, side).getContext("2d");
  const scale = side / Math.min(picture.width, picture.height);
  const [width, height] = [picture.width * scale, picture.height * scale];
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, side, side);
  context.drawImage(picture, (side - width) / 2, (side - height) / 2, width, height);
  const pixels = new Uint8Array(context.getImageData(0, 0, side, side).data.buffer);
  return { pixels, isCropped: picture.width !== picture.height };
}
