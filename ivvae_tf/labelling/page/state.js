// What the page knows, and what follows from it.

export const VIEWS = ["label", "grid", "review", "measure"];
export const CLASS_KEYS = [..."1234567890"];

export const state = {
  view: VIEWS.find((name) => location.hash === `#${name}`) ?? "label",
  summary: { classes: [], recent: [] },
  images: null, // What the view offers, best first; null while that is not known.
  unreadable: new Set(), // The ids of the images that could not be loaded.
  selectedCard: 0, // The card that keys act on in the review.
  gridClass: null,
  unticked: new Set(),
  gridEndWasSeen: false,
  gridFollowsAnswer: false,
  tooSoonToAnswer: false, // What is on show has only just come into view.
  pendingSaves: 0,
  lastSaveFailed: false,
  problem: null, // { text, source }, where the source is "answer" or "refresh".
  overdueRequests: 0,
};

export function showsOneImage() {
  return state.view === "label" || state.view === "measure";
}

export function hasImages() {
  return Boolean(state.images?.length);
}

export function currentImage() {
  return state.images?.[state.view === "review" ? state.selectedCard : 0];
}

export function classNames() {
  return state.summary.classes.map((entry) => entry.name);
}

export function forgetImages() {
  state.images = null;
  state.selectedCard = 0;
  state.unticked = new Set();
  state.gridEndWasSeen = false;
}
