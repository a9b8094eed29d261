class Why:
    def stopped(self, card: object) -> str:
        return ""
