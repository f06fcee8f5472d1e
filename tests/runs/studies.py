import pytest


def stored_trials(folder="study", fold=0):
    """Return a search's trials as Optuna reads them, and leave no connection open."""
    optuna = pytest.importorskip("optuna")
    storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/study.db")
    try:
        return optuna.load_study(study_name=f"fold{fold}", storage=storage).trials
    finally:
        storage.remove_session()
        storage.engine.dispose()
