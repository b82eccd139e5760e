// The client side: the controls, the text, the URL, file uploads and reconnection.
// page.py supplies inbox, outbox, plane and maxFileBytes.

const RECONNECT_INTERVAL_MILLISECONDS = 500
const find = selector => document.querySelector(selector)
const {dataset} = document.body
const getFontSize = () => parseFloat(getComputedStyle(document.body).fontSize)
const getOptions = slider => slider.dataset.options.split(" ")

// Messages to the server. Bokeh sends only changed values, so a sequence number makes each unique.

let sequenceNumber = 0, commandCount = 0
const sendMessage = (type, ...payload) => { inbox.tags = [type, payload, sequenceNumber++] }

// The server applies all commands of one message before it renders a frame.
function sendCommands(...commands) {
  commandCount += commands.length
  dataset.working = true
  sendMessage("commands", ...commands)
}

// Frames

let state = {}
outbox.properties.tags.change.connect(() => {
  const {html, ...latest} = JSON.parse(outbox.tags[0])
  for (const [id, content] of Object.entries(html)) document.getElementById(id).innerHTML = content
  // sessionStorage belongs to this tab, and outlives a reload.
  if (latest.uploadCount > (state.uploadCount ?? 0)) sessionStorage.file = JSON.stringify(offeredFile)
  state = latest
  const {frame, commands, view, compiling} = state, working = commands < commandCount
  if (!working) showSettings()  // a stale value would move a slider that is being dragged
  Object.assign(dataset, {frame, commands, view, compiling, working})
  requestAnimationFrame(() => sendMessage("frame_drawn", frame))
})

function showSettings() {
  for (const [name, [value, isEnabled]] of Object.entries(state.controls))
    for (const control of document.getElementsByName(name)) {
      control.disabled = !isEnabled
      if (control.type == "radio") control.checked = control.value == value
      else if (control.type == "range") showSliderValue(control, value)
      else if (control.value != value) control.value = value
    }
  setText(find("#play"), state.playing ? "❚❚ Pause" : "▶ Play")
  find("#slow-motion").checked = state.slowMotion
  if (state.fragment !== location.hash.slice(1)) history.replaceState(null, "", "#" + state.fragment)
  if (find("#address").value != location.href) find("#address").value = location.href
}

function showSliderValue(slider, value) {
  if (slider.ariaValueText === value) return
  slider.value = getOptions(slider).indexOf(value)
  slider.ariaValueText = slider.previousElementSibling.textContent = value
}

// Replacing the text of a button between its press and its release would cancel the click.
function setText(element, text) {
  if (element.textContent != text) element.textContent = text
}

// Controls

for (const button of document.querySelectorAll("[data-command]"))
  button.onclick = () => sendCommands([button.dataset.command, button.value])
find("#slow-motion").onchange = ({target}) => sendCommands(["slow_motion", target.checked])
for (const control of document.querySelectorAll("select, [name=view]"))
  control.onchange = () => sendCommands(["setting", control.name, control.value, false])

for (const slider of document.querySelectorAll("[type=range]")) {
  let isDragging = false
  slider.onpointerdown = slider.onchange = () => { isDragging = false }
  slider.oninput = () => {
    const value = getOptions(slider)[slider.value]
    showSliderValue(slider, value)
    sendCommands(["setting", slider.name, value, isDragging])
    isDragging = true
  }
}

// Bokeh's Tap event would omit a slow press, and every second one of quick clicks.
find("#plane").onclick = event => {
  const view = Bokeh.index.get_one(plane), box = view.el.getBoundingClientRect()
  const {x_scale, y_scale} = view.frame
  const invert = offset => [
    x_scale.invert(event.clientX - box.x + offset), y_scale.invert(event.clientY - box.y - offset)]
  const position = invert(0), emLengths = invert(getFontSize()).map((end, axis) => end - position[axis])
  sendCommands(["click", position, emLengths, Number(find("[name=class]:checked")?.value ?? 0)])
}

// A file over maxFileBytes is not read, since a message that large would close the WebSocket.
let offeredFile = JSON.parse(sessionStorage.file ?? "null")
find("#file").onchange = ({target}) => {
  const [file] = target.files, reader = new FileReader()
  const offerFile = content => sendCommands(["file", ...(offeredFile = [file.name, content])])
  reader.onloadend = () => offerFile(reader.result?.split(",")[1] ?? "")
  if (file.size > maxFileBytes) offerFile(null)
  else reader.readAsDataURL(file)
  target.value = ""
}

find("#copy").onclick = () => navigator.clipboard.writeText(find("#script").textContent)
find("#save").onclick = ({target}) => {
  target.href = "data:text/x-python;charset=utf-8," + encodeURIComponent(find("#script").textContent)
}

// Reconnection. A restarted server knows nothing of this tab, so the page loads again, and restores
// its state from the URL and from sessionStorage.

Bokeh.documents[0].on_event("connection_lost", async () => {
  dataset.offline = true
  for (const element of document.querySelectorAll(".needs-server")) element.inert = true
  const isServerUp = () =>
    fetch("static/js/bokeh.min.js", {method: "HEAD", cache: "no-store"}).then(({ok}) => ok, () => false)
  do await new Promise(resolve => setTimeout(resolve, RECONNECT_INTERVAL_MILLISECONDS))
  while (!await isServerUp())
  sessionStorage.playback = JSON.stringify([state.playing ?? false, state.slowMotion ?? false])
  location.reload()
})

// Start

const createFragmentCommand = url => ["fragment", new URL(url).hash.slice(1)]
const sendFontSize = () => sendMessage("font_size", getFontSize())
// Use event.newURL, since a frame may have restored the old location before this event fires.
addEventListener("hashchange", event => sendCommands(createFragmentCommand(event.newURL)))
addEventListener("resize", sendFontSize)
sendFontSize()
sendCommands(
  ...(offeredFile ? [["file", ...offeredFile]] : []),
  createFragmentCommand(location.href),
  ...(sessionStorage.playback ? [["resume", ...JSON.parse(sessionStorage.playback)]] : []),
)
sessionStorage.removeItem("playback")
