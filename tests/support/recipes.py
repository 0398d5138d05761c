import yaml


def write_recipe(folder, data, space, epochs=4):
    model = {"pretrained": False, "stages": 1, "imgsz": 32}
    recipe = {"data": str(data), "model": model, "train": {"epochs": epochs, "lr": 0.004}, "search": {"space": space}}
    recipe["export"] = {"max_drop": 100}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return folder / "recipe.yaml"
