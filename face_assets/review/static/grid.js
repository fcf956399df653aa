// A grid that loads pages as it scrolls, with multiple selection by mouse and keyboard.
import { showError } from "./client.js";
import { createButton, createDiv, createElement, createEmptyState } from "./dom.js";

const PAGE_SIZE = 60;
const MAX_REQUEST_SIZE = 5000;
const TOGGLE_KEY = " ";

/**
 * loadPage(offset, limit) resolves to { total, items }. createActions(selected) returns the buttons
 * for a selection, and formatSelection(count) its caption.
 */
export function createGrid({ className, loadPage, getKey, renderItem, openItem, createActions, formatSelection }) {
  const list = createElement("div", { className: `grid ${className}`, role: "listbox", ariaMultiSelectable: true, ariaLabel: className });
  const sentinel = createDiv("sentinel");
  const actionBar = createDiv("action-bar");
  const selectedKeys = new Set();
  const tiles = new Map(); // by an item's JSON, so that an unchanged tile keeps its images
  let items = [];
  let total = 0;
  let activeIndex = 0;
  let rangeStart = 0;
  let requestCount = 0;

  const getIndex = (element) => [...list.children].indexOf(element.closest("[role=option]"));

  function renderSelection() {
    items.forEach((item, index) => Object.assign(list.children[index], {
      ariaSelected: selectedKeys.has(getKey(item)), tabIndex: index === activeIndex ? 0 : -1 }));
    const selected = items.filter((item) => selectedKeys.has(getKey(item)));
    actionBar.hidden = !selected.length;
    list.classList.toggle("selecting", selected.length > 0);
    const clearButton = createButton("Clear", "Esc", clearSelection);
    clearButton.dataset.keys = "escape";
    actionBar.replaceChildren(createElement("b", {}, formatSelection(selected.length)), ...createActions(selected).filter(Boolean), clearButton);
  }

  function clearSelection() {
    selectedKeys.clear();
    renderSelection();
  }

  function selectRange(first, second) {
    for (const item of items.slice(Math.min(first, second), Math.max(first, second) + 1)) selectedKeys.add(getKey(item));
  }

  function activateTile(index, { isToggle, isRange }) {
    activeIndex = Math.max(0, Math.min(index, items.length - 1));
    const key = getKey(items[activeIndex]);
    if (isRange) selectRange(rangeStart, activeIndex);
    else rangeStart = activeIndex;
    if (isToggle && !isRange && !selectedKeys.delete(key)) selectedKeys.add(key);
    renderSelection();
    list.children[activeIndex].focus();
  }

  function renderItems() {
    const hadFocus = list.contains(document.activeElement) || actionBar.contains(document.activeElement);
    const elements = items.map((item) => {
      const json = JSON.stringify(item);
      if (!tiles.has(json)) tiles.set(json, createElement("div", { role: "option", className: "tile" }, createDiv("check"), renderItem(item)));
      tiles.get(json).classList.remove("saving");
      return tiles.get(json);
    });
    list.replaceChildren(...elements);
    sentinel.replaceChildren(items.length ? "" : createEmptyState("Nothing matches", "Try another search or fewer filters."));
    activeIndex = Math.max(0, Math.min(activeIndex, items.length - 1));
    renderSelection();
    if (hadFocus) list.children[activeIndex]?.focus({ preventScroll: true });
    observer.unobserve(sentinel); // observing again reports a sentinel that is still in view
    if (items.length < total) observer.observe(sentinel);
  }

  async function loadItems(offset, count) {
    const requestNumber = ++requestCount;
    const page = await loadPage(offset, Math.min(count, MAX_REQUEST_SIZE));
    if (requestNumber !== requestCount) return;
    const keptItems = items.slice(0, offset);
    const keptKeys = new Set(keptItems.map(getKey));
    items = [...keptItems, ...page.items.filter((item) => !keptKeys.has(getKey(item)))];
    total = page.total;
    renderItems();
  }

  const observer = new IntersectionObserver(
    ([entry]) => entry.isIntersecting && loadItems(items.length, PAGE_SIZE).catch(showError), { rootMargin: "400px" });

  list.onclick = (event) => {
    const index = getIndex(event.target);
    if (index < 0) return;
    const isToggle = selectedKeys.size > 0 || event.target.matches(".check") || event.ctrlKey || event.metaKey;
    activateTile(index, { isToggle, isRange: event.shiftKey });
    if (!isToggle && !event.shiftKey) openItem(items[index]);
  };

  function handleKey(event) {
    const isInGrid = list.contains(event.target);
    if (!items.length || !(isInGrid || event.target.matches("main, body"))) return;
    const columnCount = getComputedStyle(list).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
    if (step) activateTile(activeIndex + (isInGrid ? step : 0), { isRange: event.shiftKey });
    else if (event.key === TOGGLE_KEY && isInGrid) activateTile(activeIndex, { isToggle: true });
    else if (event.key === "Enter" && isInGrid && !event.ctrlKey && !event.metaKey) openItem(items[activeIndex]);
    else if (event.key === "a") {
      selectRange(0, items.length - 1);
      renderSelection();
    } else return;
    event.preventDefault();
  }

  actionBar.hidden = true;
  document.body.onkeydown = (event) => void (list.isConnected && handleKey(event));
  return {
    elements: [list, sentinel, actionBar],
    refresh: () => loadItems(0, Math.max(items.length, PAGE_SIZE)),
    /** Show at once that the selection is being saved. */
    markSaving() {
      for (const tile of list.querySelectorAll("[aria-selected=true]")) tile.classList.add("saving");
      clearSelection();
    },
  };
}
