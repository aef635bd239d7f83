for (const section of document.querySelectorAll(".comparison")) {
  const slider = section.querySelector(".slider");
  const crops = section.querySelector(".crops");
  const pictures = crops.querySelectorAll("img");

  slider.querySelector("input").addEventListener("input", (event) => {
    slider.style.setProperty("--split", `${event.target.value}%`);
  });

  for (const select of section.querySelectorAll("select")) {
    const show = () => {
      const { src, alt } = pictures[select.selectedIndex];
      Object.assign(slider.querySelector(`.${select.dataset.side}`), { src, alt });
    };
    select.addEventListener("change", show);
    show();
  }

  // How far the crops have moved across their pictures, from 0 to 1.
  const place = { x: 0.5, y: 0.5 };
  const move = (axis, pixels, room) => {
    place[axis] = Math.min(Math.max(place[axis] - pixels / Math.max(room, 1), 0), 1);
    crops.style.setProperty(`--${axis}`, place[axis]);
  };
  for (const crop of crops.querySelectorAll(".crop")) {
    crop.addEventListener("pointerdown", (event) => crop.setPointerCapture(event.pointerId));
    crop.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      move("x", event.movementX, pictures[0].width - crop.clientWidth);
      move("y", event.movementY, pictures[0].height - crop.clientHeight);
    });
  }
}
