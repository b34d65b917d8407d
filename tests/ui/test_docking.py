"""Each dock appears once, and no worker builds a layer."""

import gc
import threading

import numpy as np
import pytest
from napari.layers import Image

from napari_brickpool.ui.docking import open_dock

DOCKS = "Brick pool", "Inspect", "Compare", "Marks", "Sheets", "Trace", "Pack"


def choose_from_menu(viewer, name):
    menu = viewer.window.plugins_menu
    for text in ("Brick pool", name):
        menu.aboutToShow.emit()
        action = next(each for each in menu.actions() if each.text() == text)
        menu = action.menu()
    action.trigger()


def dock_names(viewer):
    return sorted(title.partition(" (")[0] for title in viewer.window.dock_widgets)


@pytest.mark.parametrize("is_menu_first", [True, False])
def test_a_dock_appears_once_however_it_is_opened(window, dataset, is_menu_first):
    viewer = window.viewer
    viewer.open(dataset.root, plugin="napari-brickpool")  # beside the dock that a script added
    window.settle()
    assert dock_names(viewer) == ["Brick pool"]
    viewer.window.remove_dock_widget("all")

    def use_buttons():
        open_dock(viewer, "Pack")
        viewer.open(dataset.root, plugin="napari-brickpool")
        window.dock = viewer.window.dock_widgets["Brick pool (Brick pool)"]
        window.settle()
        for button in window.dock.tools.values():
            button.click()

    def use_menu():
        for name in DOCKS:
            choose_from_menu(viewer, name)

    for way in (use_menu, use_buttons) if is_menu_first else (use_buttons, use_menu):
        way()
        assert dock_names(viewer) == sorted(DOCKS)
    for name in DOCKS:  # the menu hides a dock that is showing
        dock = open_dock(viewer, name)
        assert dock.isVisible()


def test_a_closed_dock_may_be_collected_on_any_thread(window):
    gc.disable()
    try:
        open_dock(window.viewer, "Pack").parent().destroyOnClose()
        window.qtbot.wait(20)
        (worker := threading.Thread(target=gc.collect)).start()
        worker.join()
    finally:
        gc.enable()
    window.settle()
    assert dock_names(window.viewer) == ["Brick pool"]


def test_no_worker_builds_a_layer(user, dataset, layers_built_off_the_main_thread):
    user.open(dataset.root)
    user.click(user.loading.region.draw)
    user.click(user.loading.load_button)
    assert (len(user.viewer.layers), layers_built_off_the_main_thread) == (2, [])
    (worker := threading.Thread(target=Image, args=[np.zeros((2, 2))])).start()
    worker.join()
    assert layers_built_off_the_main_thread.pop() == "Image"
